package guest

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt"
)

// cpuHistory remembers the CPU features that this host has had. A feature that an update has withdrawn is
// about to go from the whole fleet, so a guest that uses it may still move here, and loses the feature. A
// guest that uses a feature which this host never had may not move here.
type cpuHistory struct {
	path string

	mu sync.Mutex
	// had is keyed by the domain type, since emulation has other features than KVM.
	had       map[string][]string
	withdrawn []string
}

// withdrawnFeatures records the host's present features, and returns those that it has lost.
func (h *Host) withdrawnFeatures(ctx context.Context, host virt.Host) []string {
	if len(host.Features) == 0 {
		return nil
	}
	domainType := host.Facts.Supported[0].Hypervisor
	withdrawn, err := h.cpu.record(domainType, host.Features, func() []string { return h.featuresInUse(domainType) })
	if err != nil {
		h.Log.WarnContext(ctx, "cannot keep the record of the host's CPU features", "error", err)
	}
	return withdrawn
}

// featuresInUse lists the features that guests have run with on this host. The host must have had them, so
// they stand in for the history that an older agent did not keep.
func (h *Host) featuresInUse(domainType string) (names []string) {
	for _, c := range h.Journal.Copies() {
		hardware := c.Machine.Hardware
		if c.BootID != "" && slices.Contains(hardware.Needs, hosttrait.DomainType.Of(domainType)) {
			names = append(names, hardware.CPUFeatures()...)
		}
	}
	return names
}

func (p *cpuHistory) record(domainType string, has []string, inUse func() []string) (withdrawn []string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := has
	if p.had == nil {
		known = slices.Concat(has, inUse())
		p.had, err = durable.ReadJSON[map[string][]string](p.path)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		if p.had == nil {
			p.had = map[string][]string{}
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.had[domainType], known))))
	if !slices.Equal(all, p.had[domainType]) {
		p.had[domainType] = all
		err = errors.Join(err, durable.WriteJSON(p.path, p.had))
	}
	p.withdrawn = slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(has, name) })
	return p.withdrawn, err
}

// withdrawnFrom lists the withdrawn features that a guest still has.
func (p *cpuHistory) withdrawnFrom(hardware vm.Hardware) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(hardware.CPUFeatures(), func(name string) bool {
		return !slices.Contains(p.withdrawn, name)
	})
}
