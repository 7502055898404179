package ferry

import (
	"cmp"
	"encoding/json"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/accountdb"
)

// exportAudit streams the audit log as JSON lines, so that its length does not matter.
func (a *api) exportAudit(r *rest.Request) (rest.Reply, error) {
	q := r.Query
	filter := audit.Filter{Like: accountdb.AuditEntry{
		UserID:    q.Get("user_id"),
		UserName:  q.Get("user_name"),
		ProjectID: q.Get("project_id"),
		Subject:   q.Get("subject"),
		Outcome:   q.Get("outcome"),
	}}
	var afterErr, sinceErr, beforeErr, lastErr error
	filter.Last, lastErr = r.QueryCount("last")
	filter.AfterID, afterErr = r.QueryCount("after")
	filter.Since, sinceErr = r.QueryTime("since")
	filter.Before, beforeErr = r.QueryTime("before")
	keysErr := r.OnlyQuery("user_id", "user_name", "project_id", "subject", "outcome", "after", "since", "before", "last")
	if err := cmp.Or(keysErr, afterErr, sinceErr, beforeErr, lastErr); err != nil {
		return rest.Reply{}, err
	}
	stream, err := r.Stream("application/x-ndjson")
	if err != nil {
		return rest.Reply{}, err
	}
	lines := json.NewEncoder(stream)
	err = audit.Each(r.Context(), a.db, filter, func(e *accountdb.AuditEntry) error {
		return lines.Encode(client.AuditEntry{
			ID:        e.ID,
			Time:      e.At.UTC(),
			RequestID: e.RequestID,
			UserID:    e.UserID,
			UserName:  e.UserName,
			ProjectID: e.ProjectID,
			Source:    e.Source,
			Action:    e.Action,
			Subject:   e.Subject,
			Outcome:   e.Outcome,
			Status:    e.Status,
			Detail:    e.Detail,
			Reason:    e.Reason,
		})
	})
	if err != nil {
		stream.Abort()
	}
	return rest.Reply{}, nil
}
