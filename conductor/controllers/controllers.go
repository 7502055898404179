// Package controllers records which machines run a controller's role, so that a maintenance never reboots the
// last one. Not for import by other programs.
package controllers

import (
	"context"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
)

const controllerLease = 30 * time.Second

// Announce records that a machine runs a controller's role, and renews the record until ctx ends.
func Announce(ctx context.Context, database *db.DB, host, role string) {
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; pause = controllerLease / 3 {
		// The error is dropped because the role itself reports a database that is down.
		_ = database.Tx(ctx, func(tx *gorm.DB) error {
			row := &hostdb.Controller{Host: host, Role: role}
			if err := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(row).Error; err != nil {
				return err
			}
			return tx.Model(row).Update("alive_until", db.After(tx, controllerLease)).Error
		})
	}
}

// RequireOtherControllers refuses the reboot of a host unless each of its roles also runs on another host
// that is not being rebooted.
func RequireOtherControllers(tx *gorm.DB, host string) error {
	alive := "alive_until > " + db.Clock(tx)
	rebooting := tx.Table("turns").Select("host").Joins("JOIN upkeeps ON upkeeps.id = upkeep_id").
		Where("phase = ? AND finished_at IS NULL", hostop.HostRebooting)
	elsewhere := tx.Table("controllers").Select("role").Where(alive).
		Where("host <> ? AND host NOT IN (?)", host, rebooting)
	last, err := db.One[hostdb.Controller](tx.Where(alive).
		Where("host = ? AND role NOT IN (?)", host, elsewhere).Order("role"), nil)
	if err != nil || last.Role == "" {
		return err
	}
	return fault.New(fault.Conflict,
		"%s runs the last live %s, so it is not rebooted. Start another controller, or leave it out of the target.",
		host, last.Role)
}
