// Package networks keeps networks, subnets and ports, and deals out their addresses. A function that takes a
// transaction needs one that holds networkdb.Lock, unless it says otherwise. Not for import by other programs.
package networks

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

// Store is the way in for the APIs.
type Store struct {
	DB       *db.DB
	Settings config.Network
	// Wake tells the reconciler that there are changes. It must not wait.
	Wake func(context.Context)
}

// Change runs fn in a transaction that holds networkdb.Lock, and then wakes the reconciler.
func (s *Store) Change(ctx context.Context, fn func(tx *gorm.DB) error) error {
	err := s.DB.Tx(ctx, func(tx *gorm.DB) error {
		if err := networkdb.Lock(tx); err != nil {
			return err
		}
		return fn(tx)
	})
	if err == nil && s.Settings.HasOVN() {
		s.Wake(ctx)
	}
	return err
}

// RequireOVN refuses to make things, such as "routers", in a cloud that has no OVN.
func (s *Store) RequireOVN(things string) error {
	if s.Settings.HasOVN() {
		return nil
	}
	return invalid("This cloud cannot make %s, because it has no OVN: network.ovn_nb_connection is not set.", things)
}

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
