package vm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/ferry/ferry/internal/cloud"
)

// Compute is the part of a guest's size that can change while it runs.
type Compute struct {
	VCPUs  int64 `json:"vcpus"`
	RAMMiB int64 `json:"ram_mib"`
}

func (c Compute) String() string {
	return fmt.Sprintf("%d %s and %d MiB of memory", c.VCPUs, english.PluralWord(int(c.VCPUs), "vCPU", ""), c.RAMMiB)
}

// Within reports whether c has no more of anything than limit.
func (c Compute) Within(limit Compute) bool {
	return c.VCPUs <= limit.VCPUs && c.RAMMiB <= limit.RAMMiB
}

// Compute returns the machine's vCPUs and memory.
func (m Machine) Compute() Compute { return Compute{m.VCPUs, m.RAMMiB} }

// ComputeOf returns a flavor's vCPUs and memory.
func ComputeOf(f cloud.Flavor) Compute { return Compute{f.VCPUs, f.RAMMiB} }

// A guest with less than minRAMForHeadroom could not afford the bounce buffer of 64 MiB that Linux sets aside once
// it may get memory above 4 GiB.
const minRAMForHeadroom = 512

// WhyNoHeadroom says why the machine starts with no room for more vCPUs, and why with none for more memory.
// A reason is "" if only the host's settings limit that room.
func (m Machine) WhyNoHeadroom() (vcpus, ram string) {
	var both string
	switch h := m.Hardware; {
	case h.Adopted != nil:
		both = "it was adopted, and keeps the hardware that it came with"
	case h.NoHeadroom:
		both = "its image has ferry_headroom=false"
	case h.Windows:
		both = "it runs Windows"
	}
	if m.Extras.Topology != (cloud.Topology{}) {
		vcpus = "its flavor or image fixes its processors' topology"
	}
	if m.RAMMiB < minRAMForHeadroom {
		ram = fmt.Sprintf("it has less than %d MiB", minRAMForHeadroom)
	}
	return cmp.Or(both, vcpus), cmp.Or(both, ram)
}

// Limit returns the size to which the machine may grow while it runs: factor times its own, up to most.
func (m Machine) Limit(factor int64, most Compute) Compute {
	limit := m.Compute()
	whyNoVCPUs, whyNoRAM := m.WhyNoHeadroom()
	if whyNoVCPUs == "" {
		limit.VCPUs = max(m.VCPUs, min(factor*m.VCPUs, most.VCPUs))
	}
	if whyNoRAM == "" {
		limit.RAMMiB = max(m.RAMMiB, min(factor*m.RAMMiB, most.RAMMiB))
	}
	return limit
}

// WhyRestart names a difference from m that no running guest can take, or returns "".
func (m Machine) WhyRestart(to Machine) string {
	was, is := m.Extras, to.Extras
	for _, change := range []struct {
		made bool
		what string
	}{
		{m.SwapBytes != to.SwapBytes, "the size of its swap"},
		{(m.EphemeralBytes > 0) != (to.EphemeralBytes > 0), "its set of disks"},
		{was.Topology != is.Topology, "its processors' topology"},
		{!slices.Equal(m.RequiredCPUFeatures(), to.RequiredCPUFeatures()), "its processor's features"},
		{was.RNG != is.RNG, "its random-number device"},
		{was.Watchdog != is.Watchdog, "its watchdog"},
		{was.DiskLimits != is.DiskLimits, "its disks' rate limits"},
		{was.Inbound != is.Inbound || was.Outbound != is.Outbound, "its interfaces' rate limits"},
		{was.Multiqueue != is.Multiqueue || is.Multiqueue && m.VCPUs != to.VCPUs, "its interfaces' queues"},
	} {
		if change.made {
			return "the flavor changes " + change.what + ", which needs a restart"
		}
	}
	return ""
}
