// Package hostjobs lets a step of an operation run a fleet job on one host and wait for it. Not for
// import by other programs.
package hostjobs

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/fleet/target"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/rpc"
)

const (
	// followTimeout is how long one wait for a job's progress lasts before it is renewed.
	followTimeout = 10 * time.Second
	// quotedOutput is how many bytes from the end of a failed job's output go into the error.
	quotedOutput = 400
)

// Client runs jobs.
type Client struct {
	db    *db.DB
	store *store.Store
}

// New returns a client that is notified of results through node. A node can have only one client.
func New(cfg config.Config, database *db.DB, node *rpc.Node) *Client {
	return &Client{database, store.New(database, cfg).Attach(node)}
}

// Job is one function on one host.
type Job struct {
	// Key distinguishes the job from the operation's other jobs. A job is created only once per key, so a step
	// that runs again, on any conductor, waits for the job that it created before.
	Key            string
	Host, Function string
	Args           []string
	// Script, if set, is the only text that script.run may run.
	Script execution.PinnedScript
	// Timeout bounds the run, and Deadline bounds the wait for a minion that is offline. Zero means the
	// configured default.
	Timeout, Deadline time.Duration
	// Watch, if set, is called each second until the job ends. If it returns an error, the wait ends but the
	// job goes on.
	Watch func(sent bool) error
}

// ID derives a job's id from its operation and its key.
func ID(op operationdb.Operation, key string) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, fmt.Appendf(nil, "%s/%d/%s", op.RequestID, op.ID, key)).String()
}

// Run runs the job and returns its outcome, with an error unless the job succeeded. After fault.Unavailable,
// or if ctx ends, the job goes on and Run may be called again. The caller must check that the operation's
// user may run the job.
func (c *Client) Run(ctx context.Context, op operationdb.Operation, job Job) (execution.Outcome, error) {
	spec := store.Spec{
		ID: ID(op, job.Key), Kind: target.List, Target: job.Host, Function: job.Function, Script: job.Script,
		Timeout: job.Timeout, Deadline: job.Deadline,
		// A step whose operation has been taken over must not create its job, because the undo may already have
		// looked for that job.
		Guard: func(tx *gorm.DB) error {
			_, err := db.One[operationdb.Operation](tx.Select("id").Where("id = ? AND epoch = ?", op.ID, op.Epoch),
				fault.New(fault.Unavailable, "the operation has been taken over"))
			return err
		},
	}
	for _, arg := range job.Args {
		spec.Args = append(spec.Args, []byte(arg))
	}
	if _, err := c.store.Submit(ctx, c.callerOf(ctx, op), spec); err != nil {
		return execution.Outcome{}, job.failure(err)
	}
	row, err := c.follow(ctx, spec.ID, job.Watch)
	if err != nil || row.Status == execution.TargetOK {
		return row.Outcome, err
	}
	return row.Outcome, job.failure(fmt.Errorf("%s; see `ferry job show %s`", describe(row.Outcome), spec.ID))
}

// Exists reports whether the job with this key has been created.
func (c *Client) Exists(ctx context.Context, op operationdb.Operation, key string) (bool, error) {
	_, err := c.store.Follow(ctx, ID(op, key), 0, 0)
	if fault.Is(err, fault.NotFound) {
		return false, nil
	}
	return err == nil, err
}

// ResolveTarget resolves a target expression to the minions that it matches and the machines that cannot be reached.
func (c *Client) ResolveTarget(ctx context.Context, kind target.Kind, expression string) (store.Reach, error) {
	return c.store.Reach(ctx, kind, expression)
}

// MinionStatus returns the status of a host's minion, or "" if the host has no accepted key.
func (c *Client) MinionStatus(ctx context.Context, host string) (string, error) {
	minions, err := c.store.MinionsNamed(ctx, []string{host})
	if len(minions) == 0 {
		return "", err
	}
	return minions[0].Status, err
}

// Withdraw cancels the job with this key, unless it has already been sent to its minion.
func (c *Client) Withdraw(ctx context.Context, op operationdb.Operation, key, reason string) error {
	return c.store.Withdraw(ctx, ID(op, key), reason)
}

// Abandon cancels the job with this key and does not wait. An offline minion learns of that if it returns.
func (c *Client) Abandon(ctx context.Context, op operationdb.Operation, key string) error {
	if err := c.store.Cancel(ctx, c.callerOf(ctx, op), ID(op, key)); !fault.Is(err, fault.Conflict) {
		return err
	}
	return nil
}

// Stop cancels the job with this key and waits for its end. It reports whether the job may have started.
func (c *Client) Stop(ctx context.Context, op operationdb.Operation, key string) (started bool, err error) {
	if err := c.Abandon(ctx, op, key); fault.Is(err, fault.NotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	row, err := c.follow(ctx, ID(op, key), nil)
	return row.StartedAt != nil && row.Status != execution.TargetUndelivered, err
}

// callerOf names the user who asked for the operation. The name of a Keystone user is known only if a host
// operation has stored it.
func (c *Client) callerOf(ctx context.Context, op operationdb.Operation) cloud.Caller {
	// If the name cannot be read, the user's id stands in for it, so that the job is not held up.
	hostOp, _ := db.One[hostdb.Operation](c.db.Read(ctx).Where("uuid = ?", op.Subject), nil)
	user, _ := db.One[accountdb.User](c.db.Read(ctx).Select("name").Where("id = ?", op.UserID), nil)
	return cloud.Caller{
		UserID: op.UserID, ProjectID: op.ProjectID, UserName: cmp.Or(hostOp.Caller.UserName, user.Name, op.UserID, "ferry"),
	}
}

func (c *Client) follow(ctx context.Context, id string, watch func(sent bool) error) (row fleetdb.Target, err error) {
	wait := followTimeout
	if watch != nil {
		wait = time.Second
	}
	for after := int64(0); !row.Status.Final() && err == nil; {
		var p store.Progress
		p, err = c.store.Follow(ctx, id, after, wait)
		if err != nil {
			return row, err
		}
		after = p.Revision
		if len(p.Targets) > 0 {
			row = p.Targets[0]
		}
		if watch != nil && !row.Status.Final() {
			err = watch(row.Status == execution.TargetRunning)
		}
	}
	return row, err
}

// failure puts the host's name and the job's output in the error's detail, which a server's owner does not
// see.
func (j Job) failure(cause error) error {
	if fault.Is(cause, fault.Unavailable) {
		return cause
	}
	call := strings.Join(append([]string{j.Function}, j.Args[:min(1, len(j.Args))]...), " ")
	return fault.New(fault.Conflict, "a command on the host did not succeed").
		WithDetail("%s did not succeed on %s: %v", call, j.Host, cause)
}

func describe(o execution.Outcome) string {
	text := string(o.Status)
	if o.Reason != "" {
		text += ", " + o.Reason
	} else if o.ExitCode != nil {
		text += fmt.Sprint(" with exit code ", *o.ExitCode)
	}
	output := cmp.Or(strings.TrimSpace(string(o.Stderr)), strings.TrimSpace(string(o.Stdout)))
	if output != "" {
		text += fmt.Sprintf(": %q", output[max(0, len(output)-quotedOutput):])
	}
	return text
}
