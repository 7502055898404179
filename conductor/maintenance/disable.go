package maintenance

import (
	"context"
	"errors"
	"regexp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
)

// ownReason is how an upkeep marks a host that it has disabled. Any other reason is an operator's.
var ownReason = regexp.MustCompile(`^ferry operation [0-9a-f-]{36} \((drain|maintain)\)$`)

// staysDisabled reports whether an upkeep must leave a host as it is. A drain is an operator's wish
// too, so a maintenance lifts only what a maintenance has set.
func staysDisabled(host hostdb.Host, by hostop.Kind) bool {
	own := ownReason.FindStringSubmatch(host.DisabledReason)
	return host.Disabled && (own == nil || by == hostop.Maintain && own[1] == string(hostop.Drain))
}

// setDisabled goes by the host's row as it is now, whatever the plan found.
func (w *worker) setDisabled(ctx context.Context, name string, disabled bool) error {
	return w.save(ctx, func(tx *gorm.DB) error {
		host, err := presentHost(db.Locked(tx), name)
		if err != nil || staysDisabled(host, w.options.Kind) {
			return err
		}
		if host.Disabled, host.DisabledReason = disabled, ""; disabled {
			host.DisabledReason = "ferry operation " + w.hostOp.UUID + " (" + string(w.options.Kind) + ")"
		}
		return storeDisabled(tx, host)
	})
}

// enableForRestore commits with the start of the turn, so that no resume or takeover undoes a later disabling.
func (w *worker) enableForRestore(tx *gorm.DB, name string) error {
	if w.options.Kind != hostop.Restore {
		return nil
	}
	host, err := hosts.Get(db.Locked(tx), name)
	if fault.Is(err, fault.NotFound) {
		return nil // the turn says so
	} else if err != nil {
		return err
	}
	return storeDisabled(tx, hostdb.Host{ID: host.ID, Name: name})
}

func storeDisabled(tx *gorm.DB, host hostdb.Host) error {
	return errors.Join(db.Update(tx, &host, "disabled", "disabled_reason"), hostdb.NoteChange(tx, host.Name))
}
