package journal

import (
	"cmp"
	"slices"

	"github.com/ferry/ferry/internal/fault"
)

// Role says what a copy is used for. The values are stored.
type Role string

const (
	// Incoming is a copy that is being made, or is waiting to become the guest.
	Incoming Role = "incoming"
	// Active is the copy that is the guest, whether it is running or not.
	Active Role = "active"
	// Sealed is a copy that must not start, because another may be running. Only a restore makes it active
	// again.
	Sealed Role = "sealed"
	// Quarantined is a copy that never starts again. It is kept because it may have writes that the guest
	// lacks.
	Quarantined Role = "quarantined"
	// Standby is a copy that follows the guest's on another host. It never starts itself: a move or a failover
	// builds a new copy on its layers.
	Standby Role = "standby"
)

// nextRoles lists every change of role that is allowed. The role "" stands for a copy that is being added. A
// copy in any role can be removed.
var nextRoles = map[Role][]Role{
	"":          {Incoming, Active, Quarantined, Standby},
	Incoming:    {Active, Sealed, Quarantined},
	Active:      {Sealed, Quarantined},
	Sealed:      {Active, Quarantined, Standby},
	Standby:     {Quarantined},
	Quarantined: {},
}

// MayStart reports whether a guest may be started on a copy in this role.
func (r Role) MayStart() bool { return r == Incoming || r == Active }

func checkRoles(before, after []Copy) error {
	for _, c := range after {
		var was Role
		if at := slices.IndexFunc(before, func(old Copy) bool { return old.ID == c.ID }); at >= 0 {
			was = before[at].Role
		}
		if c.Role == "" || c.Role != was && !slices.Contains(nextRoles[was], c.Role) {
			return fault.New(fault.Conflict, "copy %s of the server is %s, and cannot become %q",
				c.ID, cmp.Or(was, "new"), c.Role)
		}
	}
	return nil
}
