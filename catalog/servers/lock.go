package servers

import (
	"cmp"

	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// RequireUnlocked refuses all but administrators while a server is locked.
func RequireUnlocked(s *serverdb.Server, caller cloud.Caller) error {
	if s.LockedBy != "" && !caller.Admin() {
		return fault.New(fault.Conflict, "Instance %s is locked by its %s: %s.",
			s.ID, s.LockedBy, *cmp.Or(s.LockedReason, new("no reason was given")))
	}
	return nil
}
