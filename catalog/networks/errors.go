package networks

import (
	"cmp"

	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

func notFound(kind, id string) error {
	return networkdb.Refuse(fault.NotFound, kind+"NotFound", "%s %s could not be found.", kind, id)
}

// notOnBridge refuses something that only OVN can give.
func notOnBridge(network *networkdb.Network, things string) error {
	return networkdb.Invalid("Network %s is a flat bridge that is not under OVN, so it has no %s.", network.Name, things)
}

// label is what to call a resource in a message.
func label(r *networkdb.Resource) string { return cmp.Or(r.Name, r.ID) }

func onlyOwner(network *networkdb.Network, what string) error {
	return networkdb.Forbidden("only the owner of network %s may %s on it.", label(&network.Resource), what)
}
