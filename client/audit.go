package client

import "time"

// AuditEntry is a line of /ferry/v1/audit.
type AuditEntry struct {
	ID        int64     `json:"id"`
	Time      time.Time `json:"time"`
	RequestID string    `json:"request_id"`
	// UserID and ProjectID are "" if the caller proved no identity. UserName is then the one that it claimed.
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
	// Detail is what was asked for, less secrets, and Reason why it was not done.
	Detail string `json:"detail,omitempty"`
	Reason string `json:"reason,omitempty"`
}
