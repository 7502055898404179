package accountdb

import "time"

// AuditEntry is a line of the audit log. Nothing deletes one.
type AuditEntry struct {
	ID        int64
	At        time.Time
	RequestID string
	UserID    string
	UserName  string
	ProjectID string
	// Source is the client's address.
	Source  string
	Action  string
	Subject string
	Outcome string
	// Status is the HTTP status, or 0 for an entry that is not a request.
	Status int
	// Detail is what was asked for, and Reason why it was refused or failed.
	Detail string
	Reason string
}
