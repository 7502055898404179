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
	// strangers bounds what callers with no token can add to a log that is never purged.
	strangers *rate.Limiter
	leftOut   atomic.Int64
}

// NewAuditor returns one that writes to database.
func NewAuditor(database *db.DB) *Auditor {
	return &Auditor{db: database, strangers: rate.NewLimiter(5, 500)}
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

// end logs how a change or a login ended, and any request that was refused for who made it.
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
		e.Reason = words(fault.From(failure), true)
	}
	if api.AuditBodies && r.body != nil {
		e.Detail = withoutSecrets(r.body)
	}
	e.Subject = r.Writer.Header().Get("Location")
	// A password that was really tried is always logged: those are slow, and throttled.
	tried := e.UserName != "" && status == http.StatusUnauthorized
	if r.Caller.UserID == "" && !tried {
		if !a.strangers.Allow() {
			a.leftOut.Add(1)
			return nil
		}
		if n := a.leftOut.Swap(0); n > 0 {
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
	e.Source, e.Action, e.Subject = r.Source(), cmp.Or(e.Action,
		r.Method+" "+r.URL.Path), cmp.Or(r.subject, e.Subject, r.Var("id"))
	return a.db.Write(ctx, func(tx *gorm.DB) error {
		saved := e
		err := audit.Save(tx, &saved)
		if err == nil {
			r.entry.ID = saved.ID
		}
		return err
	})
}

// Made names, for the audit log, the thing that the request has made.
func (r *Request) Made(id string) { r.subject = id }
