package definition

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
)

// An adopted guest may have one MAC address on several bridges.
func TestEachIncomingInterfaceKeepsItsBridge(t *testing.T) {
	with := func(macsAndBridges ...any) *libvirtxml.Domain {
		const nic = `<interface type="bridge"><mac address="52:54:00:00:00:%02x"/><source bridge="%s"/></interface>`
		domain, err := domainxml.Parse(
			fmt.Sprintf(`<domain><os/><devices>`+nic+nic+nic+`</devices></domain>`, macsAndBridges...))
		require.NoError(t, err)
		return domain
	}
	defined, live := with(2, "c", 1, "a", 1, "b"), with(1, "old", 1, "old", 2, "old")
	require.NoError(t, AdaptIncoming(live, defined, nil, false))
	assert.Equal(t, with(1, "a", 1, "b", 2, "c").Devices.Interfaces, live.Devices.Interfaces)
	assert.ErrorContains(t, AdaptIncoming(with(1, "a", 2, "b", 2, "c"), defined, nil, false), "that the server lacks")
}
