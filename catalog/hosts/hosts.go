// Package hosts reads hosts with their usage, and stores what operators set on them. Not for import by other
// programs.
package hosts

import (
	"context"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
)

// Host is a host with its resource usage.
type Host struct {
	hostdb.Host
	// Used includes the host's reserved resources and guests that are not Ferry's. Servers counts only Ferry's.
	Used    cloud.Resources
	Servers int64
}

// Get finds a host by its name.
func Get(query *gorm.DB, name string) (hostdb.Host, error) {
	return db.One[hostdb.Host](hostdb.Query(query).Where("name = ?", name),
		fault.New(fault.NotFound, "Compute host %s could not be found.", name))
}

// Named returns the hosts that have the given names. It reads only their name, zone, address and state.
func Named(query *gorm.DB, names []string) (map[string]hostdb.Host, error) {
	rows, err := db.All[hostdb.Host](query.Select("name, zone, ip, disabled, forced_down, alive_until > "+
		db.Clock(query)+" AS alive").Where("name IN ?", slices.Compact(slices.Sorted(slices.Values(names)))))
	byName := make(map[string]hostdb.Host, len(rows))
	for _, row := range rows {
		byName[row.Name] = row
	}
	return byName, err
}

// List returns every host, in the order of their names.
func List(ctx context.Context, database *db.DB) ([]Host, error) {
	return withUsage(database.Read(ctx), database.Read(ctx))
}

// ListByName is like List, but returns only the hosts that have the given names.
func ListByName(read *gorm.DB, names ...string) ([]Host, error) {
	return withUsage(read.Where("name IN ?", names), read.Where("host IN ?", names))
}

func withUsage(hosts, claims *gorm.DB) ([]Host, error) {
	rows, err := db.All[hostdb.Host](hostdb.Query(hosts).Order("name"))
	if err != nil {
		return nil, err
	}
	usage, err := ledger.Usages(claims)
	list := make([]Host, len(rows))
	for i, row := range rows {
		load := ledger.LoadOf(&row, usage[row.Name])
		list[i] = Host{Host: row, Used: load.Used, Servers: load.Servers}
	}
	return list, err
}

// Change is what an operator sets on a host. Its nil fields stay as they are.
type Change struct {
	Disabled       *bool
	DisabledReason string
	ForcedDown     *bool
}

// Set applies a change.
func Set(ctx context.Context, database *db.DB, name string, change Change) (host hostdb.Host, err error) {
	if err := cloud.CheckText("disabled_reason", change.DisabledReason, cloud.MaxNameLength); err != nil {
		return host, err
	}
	err = database.Tx(ctx, func(tx *gorm.DB) error {
		host, err = Get(db.Locked(tx), name)
		if err != nil {
			return err
		}
		if change.Disabled != nil && !*change.Disabled {
			// Refuse to enable a host that a host operation is working on. A guest that was placed there now could
			// be rebooted with the host.
			err := hostdb.RequireNoOperation(tx.Where("phase <> ?", hostop.HostWaiting), name)
			if err != nil {
				return err
			}
		}
		if change.Disabled != nil {
			host.Disabled, host.DisabledReason = *change.Disabled, change.DisabledReason
		}
		if change.ForcedDown != nil {
			if err := setForcedDown(tx, &host, *change.ForcedDown); err != nil {
				return err
			}
		}
		return errors.Join(db.Update(tx, &host, "disabled", "disabled_reason", "forced_down"), hostdb.NoteChange(tx, name))
	})
	return host, err
}

// setForcedDown puts an operator's word in the place of a fence's.
func setForcedDown(tx *gorm.DB, host *hostdb.Host, down bool) error {
	host.ForcedDown = down
	if down {
		return fencedb.KeepForcedDown(tx, host)
	}
	return fencedb.EndProof(tx, host, fencedb.Withdrawn)
}
