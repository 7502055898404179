package networks

import (
	"cmp"

	"github.com/ferry/ferry/db/networkdb"
)

// These are the statuses of a port or a network.
const (
	Active = "ACTIVE"
	Down   = "DOWN"
)

// PortStatus returns a port's status, and the reason if that is Down. running says whether its server, if any, runs.
func PortStatus(port *networkdb.Port, running bool) (status, reason string) {
	switch {
	case port.Disabled:
		return Down, "Its admin_state_up is false."
	case port.DeviceOwner == networkdb.OwnerFloatingIP:
		return Down, "It only holds a floating IP's address."
	case port.ServerID == "" && !port.OfRouter() && port.Host == "":
		return Down, cmp.Or(port.Problem, "No server or router uses it.")
	case port.ServerID != "" && !running:
		return Down, cmp.Or(port.Problem, "Its server is not running.")
	case port.UnderOVN() && !port.Up:
		return Down, cmp.Or(port.Problem, "OVN has not reported it up.")
	}
	return Active, ""
}
