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
	// patience is how long one wait lasts before it asks again to be told of changes.
	patience = 10 * time.Second
	// quotedOutput is how much of a failed job's last words goes into the error.
	quotedOutput = 400
)

// Client runs jobs.
type Client struct {
	db    *db.DB
	store *store.Store
}

// New returns a client that hears of results through node. A node takes only one.
func New(cfg config.Config, database *db.DB, node *rpc.Node) *Client {
	return &Client{database, store.New(database, cfg).Attach(node)}
}

// Job is one function on one host.
type Job struct {
	// Key tells the job from the operation's others. Under one key a job is made only once, so a step
	// that runs again, on whichever conductor, waits for the job that it made before.
	Key            string
	Host, Function string
	Args           []string
	// Script, if set, is the only text that script.run may run.
	Script execution.PinnedScript
	// Timeout bounds the run, and Deadline the wait for a minion that is offline. 0 takes the settings'.
	Timeout, Deadline time.Duration
	// Watch, if set, is called each second until the job ends. An error ends the wait, and not the job.
	Watch func(sent bool) error
}

// ID is that of an operation's job.
func ID(op operationdb.Operation, key string) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, fmt.Appendf(nil, "%s/%d/%s", op.RequestID, op.ID, key)).String()
}

// Run returns the job's outcome, and an error unless that is ok. After fault.Unavailable, or if ctx
// ends, the job goes on and Run may be called again. Whether the operation's user may run it is the caller's to check.
func (c *Client) Run(ctx context.Context, op operationdb.Operation, job Job) (execution.Outcome, error) {
	spec := store.Spec{
		ID: ID(op, job.Key), Kind: target.List, Target: job.Host, Function: job.Function, Script: job.Script,
		Timeout: job.Timeout, Deadline: job.Deadline,
		// A step that has been overtaken must not make its job after the undo has looked for it.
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

// Made reports whether the job of a key exists.
func (c *Client) Made(ctx context.Context, op operationdb.Operation, key string) (bool, error) {
	_, err := c.store.Follow(ctx, ID(op, key), 0, 0)
	if fault.Is(err, fault.NotFound) {
		return false, nil
	}
	return err == nil, err
}

// Reach resolves a target.
func (c *Client) Reach(ctx context.Context, kind target.Kind, expression string) (store.Reach, error) {
	return c.store.Reach(ctx, kind, expression)
}

// Status is that of a host's minion, or "" if it has no accepted key.
func (c *Client) Status(ctx context.Context, host string) (string, error) {
	minions, err := c.store.MinionsNamed(ctx, []string{host})
	if len(minions) == 0 {
		return "", err
	}
	return minions[0].Status, err
}

// Withdraw cancels the job of a key, unless its minion has been sent it.
func (c *Client) Withdraw(ctx context.Context, op operationdb.Operation, key, reason string) error {
	return c.store.Withdraw(ctx, ID(op, key), reason)
}

// Abandon cancels the job of a key, which its minion learns if it ever returns.
func (c *Client) Abandon(ctx context.Context, op operationdb.Operation, key string) error {
	if err := c.store.Cancel(ctx, c.callerOf(ctx, op), ID(op, key)); !fault.Is(err, fault.Conflict) {
		return err
	}
	return nil
}

// Stop cancels the job of a key and waits for its end. It reports whether the job may have started.
func (c *Client) Stop(ctx context.Context, op operationdb.Operation, key string) (started bool, err error) {
	if err := c.Abandon(ctx, op, key); fault.Is(err, fault.NotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	row, err := c.follow(ctx, ID(op, key), nil)
	return row.StartedAt != nil && row.Status != execution.TargetUndelivered, err
}

// callerOf names the user who asked for the operation. Only a host operation keeps the name of a user of Keystone's.
func (c *Client) callerOf(ctx context.Context, op operationdb.Operation) cloud.Caller {
	// A name that cannot be read leaves the id, and must not hold up the job.
	upkeep, _ := db.One[hostdb.Operation](c.db.Read(ctx).Where("uuid = ?", op.Subject), nil)
	user, _ := db.One[accountdb.User](c.db.Read(ctx).Select("name").Where("id = ?", op.UserID), nil)
	return cloud.Caller{
		UserID: op.UserID, ProjectID: op.ProjectID, UserName: cmp.Or(upkeep.Caller.UserName, user.Name, op.UserID, "ferry"),
	}
}

func (c *Client) follow(ctx context.Context, id string, watch func(sent bool) error) (row fleetdb.Target, err error) {
	wait := patience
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

// failure keeps the host and what it printed from a server's owner.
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
	words := cmp.Or(strings.TrimSpace(string(o.Stderr)), strings.TrimSpace(string(o.Stdout)))
	if words != "" {
		text += fmt.Sprintf(": %q", words[max(0, len(words)-quotedOutput):])
	}
	return text
}
