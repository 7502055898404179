package hosts

import (
	"context"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/fault"
)

const maxTraits = 256

// SetTrait adds a custom trait to a host, or removes it. Servers already on the host are not affected.
func SetTrait(ctx context.Context, database *db.DB, name, trait string, has bool) error {
	if err := hostfacts.CheckCustomTrait(trait); err != nil {
		return err
	}
	return database.Tx(ctx, func(tx *gorm.DB) error {
		host, err := Get(db.Locked(tx), name)
		at, had := slices.BinarySearch(host.Traits, trait)
		switch {
		case err != nil, has && had:
			return err
		case has && len(host.Traits) >= maxTraits:
			return fault.New(fault.Invalid, "A host may be given at most %d traits.", maxTraits)
		case has:
			host.Traits = slices.Insert(host.Traits, at, trait)
		case had:
			host.Traits = slices.Delete(host.Traits, at, at+1)
		default:
			return fault.New(fault.NotFound, "Host %s has not been given the trait %s.", name, trait)
		}
		return errors.Join(db.Update(tx, &host, "traits"), hostdb.NoteChange(tx, name))
	})
}
