package rest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
)

const auditTimeout = 5 * time.Second

// Auditor writes requests to the audit log.
type Auditor struct {
	db *db.DB
	// anonymous limits how fast callers with no token can add entries, because the log is never purged.
	anonymous *rate.Limiter
	dropped   atomic.Int64
}

// NewAuditor returns an Auditor that writes to database.
func NewAuditor(database *db.DB) *Auditor {
	return &Auditor{db: database, anonymous: rate.NewLimiter(5, 500)}
}

// Source is the address that the request came from.
func (r *Request) Source() string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

// LoginAs marks the request as a login by the user who is named, whether or not it succeeds.
func (r *Request) LoginAs(user string) { r.entry.Action, r.entry.UserName = "login", user }

// begin logs a change before it is made, so that none goes unrecorded if the process dies.
func (a *Auditor) begin(r *Request) error {
	if a == nil {
		return nil
	}
	r.entry.Outcome = audit.Unknown
	return a.save(r.Context(), r)
}

// end logs the outcome of a change or a login. It also logs any other request that got a 401 or a 403.
func (a *Auditor) end(r *Request, api API, change bool, status int, failure error) error {
	if a == nil || !change && status != http.StatusUnauthorized && status != http.StatusForbidden {
		return nil
	}
	e := &r.entry
	e.Status, e.Outcome = status, audit.Done
	switch {
	case status == http.StatusServiceUnavailable:
		e.Outcome = audit.Unknown
	case status >= http.StatusInternalServerError:
		e.Outcome = audit.Failed
	case status >= http.StatusBadRequest:
		e.Outcome = audit.Refused
	}
	if failure != nil {
		e.Reason = errorText(fault.From(failure), true)
	}
	if api.AuditBodies && r.body != nil {
		e.Detail = withoutSecrets(r.body)
	}
	e.Subject = r.Writer.Header().Get("Location")
	// A failed attempt at a password is always logged. Such attempts are slow and throttled, so they cannot
	// flood the log.
	tried := e.UserName != "" && status == http.StatusUnauthorized
	if r.Caller.UserID == "" && !tried {
		if !a.anonymous.Allow() {
			a.dropped.Add(1)
			return nil
		}
		if n := a.dropped.Swap(0); n > 0 {
			e.Reason += fmt.Sprintf(" (%d earlier requests with no valid token came too fast to be logged)", n)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), auditTimeout)
	defer cancel()
	return a.save(ctx, r)
}

func (a *Auditor) save(ctx context.Context, r *Request) error {
	e := r.entry
	e.UserID, e.UserName, e.ProjectID = r.Caller.UserID, cmp.Or(r.Caller.UserName, e.UserName), r.Caller.ProjectID
	e.Source = r.Source()
	e.Action = cmp.Or(e.Action, r.Method+" "+r.URL.Path)
	e.Subject = cmp.Or(r.subject, e.Subject, r.Var("id"))
	return a.db.Write(ctx, func(tx *gorm.DB) error {
		saved := e
		err := audit.Save(tx, &saved)
		if err == nil {
			r.entry.ID = saved.ID
		}
		return err
	})
}

// SetAuditSubject records the ID of the resource that the request created or changed, as the audit entry's subject.
func (r *Request) SetAuditSubject(id string) { r.subject = id }
