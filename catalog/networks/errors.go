package networks

import (
	"cmp"

	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

func invalid(format string, args ...any) error {
	return networkdb.Refuse(fault.Invalid, "InvalidInput", format, args...)
}

func conflict(name, format string, args ...any) error {
	return networkdb.Refuse(fault.Conflict, name, format, args...)
}

func forbidden(format string, args ...any) error {
	return networkdb.Refuse(fault.Forbidden, "PolicyNotAuthorized", "Policy doesn't allow this request: "+format, args...)
}

func notFound(kind, id string) error {
	return networkdb.Refuse(fault.NotFound, kind+"NotFound", "%s %s could not be found.", kind, id)
}

// notOnBridge refuses something that only OVN can give.
func notOnBridge(network *networkdb.Network, things string) error {
	return invalid("Network %s is a flat bridge that is not under OVN, so it has no %s.", network.Name, things)
}

// label is what to call a resource in a message.
func label(r *networkdb.Resource) string { return cmp.Or(r.Name, r.ID) }

func onlyOwner(network *networkdb.Network, what string) error {
	return forbidden("only the owner of network %s may %s on it.", label(&network.Resource), what)
}
