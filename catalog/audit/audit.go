// Package audit records logins, refusals and changes, and who made each. Entries are never deleted, not even
// by a purge. Not for import by other programs.
package audit

import (
	"context"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/requestid"
)

// The outcomes of an entry.
const (
	Done    = "done"
	Refused = "refused"
	Failed  = "failed"
	// Unknown is a request that is under way, or whose API process died before it answered.
	Unknown = "unknown"
)

const (
	maxShort = 255
	// MaxDetail is how many characters of a long field are kept.
	MaxDetail = 8192
)

// Record logs a change in the transaction that makes it. action is a short name such as "job.create",
// subject names the thing changed, and detail must hold no secret.
func Record(tx *gorm.DB, caller cloud.Caller, action, subject, detail string) error {
	entry := NewEntry(caller)
	entry.Action, entry.Subject, entry.Detail, entry.Outcome = action, subject, detail, Done
	return Save(tx, &entry)
}

// NewEntry returns a new entry that names the caller.
func NewEntry(caller cloud.Caller) accountdb.AuditEntry {
	return accountdb.AuditEntry{UserID: caller.UserID, UserName: caller.UserName, ProjectID: caller.ProjectID}
}

// Save inserts a new entry, or updates one that it saved earlier. It truncates long text and replaces invalid
// characters, so that no input can make the insert fail and so stay out of the log.
func Save(tx *gorm.DB, e *accountdb.AuditEntry) error {
	e.UserName, e.Source, e.Action = fit(e.UserName, maxShort), fit(e.Source, maxShort), fit(e.Action, maxShort)
	e.Subject, e.Detail, e.Reason = fit(e.Subject, MaxDetail), fit(e.Detail, MaxDetail), fit(e.Reason, MaxDetail)
	if e.ID != 0 {
		return db.Update(tx, e, "user_id", "user_name", "project_id",
			"action", "subject", "outcome", "status", "detail", "reason")
	}
	e.At, e.RequestID = db.Now(), requestid.From(tx.Statement.Context)
	return tx.Create(e).Error
}

func fit(text string, limit int) string {
	runes := []rune(strings.ReplaceAll(text[:min(len(text), 4*limit+1)], "\x00", "\uFFFD"))
	if len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return string(runes)
}

// Filter narrows the log. Its zero fields match all.
type Filter struct {
	// Like holds the values that columns must have.
	Like          accountdb.AuditEntry
	AfterID       int64
	Since, Before time.Time
	// Last, if above 0, keeps only that many of the newest entries.
	Last int64
}

func (f Filter) narrow(read *gorm.DB) *gorm.DB {
	query := read.Model(&accountdb.AuditEntry{}).Where(&f.Like).Where("id > ?", f.AfterID)
	if !f.Since.IsZero() {
		query = query.Where("at >= ?", f.Since.UTC())
	}
	if !f.Before.IsZero() {
		query = query.Where("at <= ?", f.Before.UTC())
	}
	return query
}

// Each calls fn with the entries, oldest first, and holds only a batch in memory.
func Each(ctx context.Context, database *db.DB, f Filter, fn func(*accountdb.AuditEntry) error) error {
	const batchSize = 500
	if f.Last > 0 {
		older, err := db.One[accountdb.AuditEntry](f.narrow(database.Read(ctx)).
			Select("id").Order("id DESC").Offset(int(f.Last)), nil)
		f.AfterID = max(f.AfterID, older.ID)
		if err != nil {
			return err
		}
	}
	for {
		batch, err := db.All[accountdb.AuditEntry](f.narrow(database.Read(ctx)).Order("id").Limit(batchSize))
		for i := 0; i < len(batch) && err == nil; i++ {
			f.AfterID, err = batch[i].ID, fn(&batch[i])
		}
		if err != nil || len(batch) < batchSize {
			return err
		}
	}
}
