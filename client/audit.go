package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"
)

// AuditEntry is a line of /ferry/v1/audit.
type AuditEntry struct {
	ID        int64     `json:"id"`
	Time      time.Time `json:"time"`
	RequestID string    `json:"request_id"`
	// UserID and ProjectID are "" if the caller did not authenticate. UserName is then the name that it
	// claimed.
	UserID    string `json:"user_id"`
	UserName  string `json:"user_name"`
	ProjectID string `json:"project_id"`
	// Source is the address that the request came from.
	Source string `json:"source,omitempty"`
	// Action is "login", a method and a path, or a name such as "job.create".
	Action  string `json:"action"`
	Subject string `json:"subject,omitempty"`
	// Outcome is done, refused, failed, or unknown if the request is under way or was cut off.
	Outcome string `json:"outcome"`
	Status  int    `json:"status,omitempty"`
	// Detail is what was asked for, with secrets removed. Reason is why it was not done.
	Detail string `json:"detail,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// AuditFilter narrows the audit log. Its zero value matches every entry.
type AuditFilter struct {
	UserName, ProjectID, Subject, Outcome string
	Since, Before                         time.Time
	// Last keeps only that many of the newest entries. 0 keeps all.
	Last int
}

// Audit calls each for every matching entry, oldest first, and stops at the first error. It is for
// administrators.
func (c *Client) Audit(ctx context.Context, filter AuditFilter, each func(AuditEntry) error) error {
	query := queryOf("user_name", filter.UserName, "project_id", filter.ProjectID,
		"subject", filter.Subject, "outcome", filter.Outcome)
	for key, at := range map[string]time.Time{"since": filter.Since, "before": filter.Before} {
		if !at.IsZero() {
			query.Set(key, at.UTC().Format(time.RFC3339Nano))
		}
	}
	if filter.Last != 0 {
		query.Set("last", strconv.Itoa(filter.Last))
	}
	read := func(body io.Reader) error {
		lines := json.NewDecoder(body)
		for {
			var entry AuditEntry
			if err := lines.Decode(&entry); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if err := each(entry); err != nil {
				return err
			}
		}
	}
	_, _, err := do[json.RawMessage](ctx, c, call{
		method: http.MethodGet, service: ferryService, path: "/audit", query: query, read: read,
	})
	return err
}
