package networks

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/config"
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
	return networkdb.Invalid(
		"This cloud cannot make %s, because it has no OVN: network.ovn_nb_connection is not set.",
		things,
	)
}
