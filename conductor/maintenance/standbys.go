package maintenance

import (
	"cmp"
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/fault"
)

// moveStandbysOff has the standbys of a drained host rebuilt elsewhere, and waits until the host has deleted
// them. It leaves one that no other host can take, or whose guest's host is down, since it is better than none.
// The server's status and the doctor then say so.
func (w *worker) moveStandbysOff(ctx context.Context, task *hostdb.HostTask) error {
	read, began, wait := w.db.Read(ctx), time.Now(), w.newWait(task.Host)
	if has, err := db.Exists[standbydb.Standby](read.Where("host = ?", task.Host)); err != nil || !has {
		return err
	}
	err := w.save(ctx, func(tx *gorm.DB) error {
		return tx.Model(&standbydb.Standby{}).Where("host = ?", task.Host).Update("leaving", true).Error
	})
	if err != nil {
		return err
	}
	return w.waitUntil(ctx, func() (bool, error) {
		left, err := db.One[standbydb.Standby](read.Select("server_id").Where("host = ?", task.Host).Where(
			`state = ? OR server_id IN (SELECT server_id FROM protections JOIN servers ON servers.id = server_id
				JOIN hosts ON hosts.name = servers.host
				WHERE COALESCE(problem, '') NOT LIKE '{%' AND NOT forced_down AND alive_until > `+db.Clock(read)+`)`,
			standbydb.Dropped), nil)
		switch {
		case err != nil:
			return false, err
		case left.ServerID == "":
			return true, wait.setWaiting(ctx, "")
		case time.Since(began) > w.hostTimeout():
			return false, fault.New(fault.Conflict,
				"the standby of server %s has not left within %s; see `ferry server show %[1]s`",
				left.ServerID, w.hostTimeout())
		}
		return false, cmp.Or(wait.setWaiting(ctx, "waiting for the standby of server "+left.ServerID+" to leave"),
			w.requireRunning(read))
	})
}
