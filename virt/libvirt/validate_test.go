package libvirt

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/fault"
)

func TestADefinitionThatWouldNotRunIsRefusedAndLeavesNothing(t *testing.T) {
	h := startHost(t)
	g := h.ferryGuest(t, map[string]string{"hw_firmware_type": "uefi"}).define().start()
	other := h.foreignGuest(t, xmlParts{})
	state := func() string { return h.Virsh("list", "--all") + h.Virsh("dumpxml", g.ID) + g.saved() }
	before := state()

	larger := g.Definition
	larger.Machine.VCPUs, larger.Machine.RAMMiB = 8, 1024
	require.NoError(t, h.driver.Validate(t.Context(), larger), "the running domain of that UUID is not in the way")
	for want, test := range map[string]struct {
		vcpus    int64
		from, to string
	}{
		"Maximum CPUs greater than specified machine type limit": {vcpus: 256},
		"does not provide required features: .*avx512": {
			from: `check="none">`, to: `check="partial"><feature policy="require" name="avx512f"></feature>`,
		},
		"Unknown CPU model Future": {from: ">qemu64<", to: ">Future<"},
		"pc-i440fx-99": {
			from: `machine="pc-i440fx-`, to: `machine="pc-i440fx-99`,
		},
		"firmware is missing: .*/gone/": {from: "/usr/share/", to: "/gone/"},
		"unknown video model 'future'":  {from: `type="vga"`, to: `type="future"`},
		"has the name " + other.ID[:8]:  {from: "ferry-" + g.ID, to: other.ID[:8]},
		"(?i)filter": {
			from: "</devices>",
			to:   `<interface type="bridge"><source bridge="br0"/><filterref filter="none-such"/></interface></devices>`,
		},
	} {
		d := g.Definition
		require.Contains(t, d.Machine.Hardware.Platform, test.from)
		d.Machine.VCPUs = max(test.vcpus, 1)
		d.Machine.Hardware.Platform = strings.Replace(d.Machine.Hardware.Platform, test.from, test.to, 1)
		err := h.driver.Validate(t.Context(), d)
		if assert.Error(t, err, want) {
			assert.Regexp(t, want, err.Error())
			assert.Equal(t, fault.Refused, fault.From(err).Kind, "another host may do")
		}
	}
	assert.Equal(t, before, state())
}
