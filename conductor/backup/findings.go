package backup

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ferry/ferry/catalog/backups"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// maxListed is how many findings of one kind the doctor gives.
const maxListed = 20

// Findings reports a store that fails, backups that cannot be restored, and schedules that are late or failing.
func (s *Service) Findings(ctx context.Context) ([]wire.Finding, error) {
	findings, read := s.storeFindings(ctx), s.DB.Read(ctx)
	bad, badErr := db.All[backupdb.Backup](read.Where("status IN ?",
		[]backupdb.Status{backupdb.Damaged, backupdb.Missing}).Order("ordinal"))
	schedules, listErr := db.All[backupdb.Schedule](read.Order("ordinal"))
	health, err := backups.HealthOf(read, schedules...)
	var damage []wire.Finding
	for _, b := range bad {
		damage = append(damage, wire.Finding{
			Kind: "backup", Problem: true, ServerID: b.ServerID,
			Detail: fmt.Sprintf("backup %s (%s) is %s: %s", b.Name, b.ID, b.Status, b.Problem),
			Remedy: "repair the store and verify the backup again, or delete it; verify the server's other backups too",
		})
	}
	findings = append(findings, firstFew(damage)...)
	for _, schedule := range schedules {
		findings = append(findings, firstFew(scheduleFindings(schedule, health[schedule.ID]))...)
	}
	return findings, cmp.Or(badErr, listErr, err)
}

func (s *Service) storeFindings(ctx context.Context) (findings []wire.Finding) {
	if !s.store.Configured() {
		return nil
	}
	var failures []error
	err := s.inTime(ctx, func(ctx context.Context) (err error) {
		failures, err = s.compareWithStore(ctx)
		if err != nil {
			return err
		}
		return s.store.Check(ctx)
	})
	remedy := "repair or remove its manifest; docs/backups.md has the store's layout"
	if err != nil {
		failures, remedy = []error{err}, "check the store, and the [backup] settings of the conductors"
	}
	for _, failure := range failures {
		findings = append(findings, wire.Finding{
			Kind: "backup-store", Problem: true, Detail: failure.Error(), Remedy: remedy,
		})
	}
	return firstFew(findings)
}

func scheduleFindings(schedule backupdb.Schedule, health backups.Health) (findings []wire.Finding) {
	add := func(serverID string, state backups.State, dueAt time.Time, why, remedy string) {
		findings = append(findings, wire.Finding{
			Kind: "backup-schedule", Problem: true, ServerID: serverID, Remedy: remedy,
			Detail: fmt.Sprintf("the backup schedule %s is %s since %s: %s", schedule.Name, state,
				dueAt.UTC().Format(time.RFC3339), why),
		})
	}
	for _, due := range health.Due {
		if due.State != backups.OK {
			why := cmp.Or(due.Problem, fault.New(fault.Conflict, "it waits for the other backups on its host"))
			add(due.ServerID, due.State, due.DueAt, why.For(true),
				"remove the cause; `ferry backup schedule run "+schedule.ID+"` then tries again at once")
		}
	}
	if len(findings) == 0 && health.State != backups.OK {
		add("", health.State, schedule.NextRunAt, "no conductor has run it", "check that the conductors have backup.store")
	}
	return findings
}

func firstFew(findings []wire.Finding) []wire.Finding {
	if len(findings) <= maxListed {
		return findings
	}
	more := fmt.Sprintf("there are %d more like these", len(findings)-maxListed)
	return append(findings[:maxListed], wire.Finding{Kind: findings[0].Kind, Problem: true, Detail: more})
}
