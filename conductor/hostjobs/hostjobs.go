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
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/fleet/target"
	"github.com/ferry/ferry/internal/cloud"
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
type Client struct{ store *store.Store }

// New returns a client that hears of results through node. A node takes only one.
func New(cfg config.Config, database *db.DB, node *rpc.Node) *Client {
	return &Client{store.New(database, cfg).Attach(node)}
}

// Job is one function on one host.
type Job struct {
	// Key tells the job from the operation's others. Under one key a job is made only once, so a step
	// that runs again, on whichever conductor, waits for the job that it made before.
	Key            string
	Host, Function string
	Args           []string
	// Timeout bounds the run, and Deadline the wait for a minion that is offline. 0 takes the settings'.
	Timeout, Deadline time.Duration
}

func jobID(op db.Operation, key string) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, fmt.Appendf(nil, "%s/%d/%s", op.RequestID, op.ID, key)).String()
}

// Run returns the job's outcome, and an error unless that is ok. After fault.Unavailable, or if ctx
// ends, the job goes on and Run may be called again. Whether the operation's user may run it is the caller's to check.
func (c *Client) Run(ctx context.Context, op db.Operation, job Job) (cloud.Outcome, error) {
	spec := store.Spec{
		ID: jobID(op, job.Key), Kind: target.List, Target: job.Host, Function: job.Function,
		Timeout: job.Timeout, Deadline: job.Deadline,
		// A step that has been overtaken must not make its job after the undo has looked for it.
		Guard: func(tx *gorm.DB) error {
			_, err := db.One[db.Operation](tx.Select("id").Where("id = ? AND epoch = ?", op.ID, op.Epoch), fault.New(fault.Unavailable, "the operation has been taken over"))
			return err
		},
	}
	for _, arg := range job.Args {
		spec.Args = append(spec.Args, []byte(arg))
	}
	if _, err := c.store.Submit(ctx, callerOf(op), spec); err != nil {
		return cloud.Outcome{}, job.failure(err)
	}
	row, err := c.follow(ctx, spec.ID)
	if err != nil || row.Status == cloud.TargetOK {
		return row.Outcome, err
	}
	return row.Outcome, job.failure(fmt.Errorf("%s; see `ferry job show %s`", describe(row.Outcome), spec.ID))
}

// Made reports whether the job of a key exists.
func (c *Client) Made(ctx context.Context, op db.Operation, key string) (bool, error) {
	_, err := c.store.Follow(ctx, jobID(op, key), 0, 0)
	if fault.Is(err, fault.NotFound) {
		return false, nil
	}
	return err == nil, err
}

// Minions lists those that a target takes.
func (c *Client) Minions(ctx context.Context, kind target.Kind, expression string) ([]store.Minion, error) {
	return c.store.Minions(ctx, kind, expression)
}

// Pin turns a script's name into NAME@VERSION.
func (c *Client) Pin(ctx context.Context, script string) (string, error) {
	roster, err := c.store.Roster(ctx, "")
	if err != nil {
		return "", err
	}
	found, err := roster.Script(script)
	return fmt.Sprint(found.Name, "@", found.Version), fault.AsInvalid(err)
}

// Stop cancels the job of a key and waits for its end. It reports whether the job may have started.
func (c *Client) Stop(ctx context.Context, op db.Operation, key string) (started bool, err error) {
	id := jobID(op, key)
	if err := c.store.Cancel(ctx, callerOf(op), id); fault.Is(err, fault.NotFound) {
		return false, nil
	} else if err != nil && !fault.Is(err, fault.Conflict) {
		return false, err
	}
	row, err := c.follow(ctx, id)
	return row.StartedAt != nil && row.Status != cloud.TargetUndelivered, err
}

func callerOf(op db.Operation) cloud.Caller {
	return cloud.Caller{UserID: op.UserID, ProjectID: op.ProjectID, UserName: op.Kind + ":" + op.Subject}
}

func (c *Client) follow(ctx context.Context, id string) (row db.FleetTarget, err error) {
	for after := int64(0); !row.Status.Final(); {
		p, err := c.store.Follow(ctx, id, after, patience)
		if err != nil {
			return row, err
		}
		if after = p.Revision; len(p.Targets) > 0 {
			row = p.Targets[0]
		}
	}
	return row, nil
}

// failure keeps the host and what it printed from a server's owner.
func (j Job) failure(cause error) error {
	if fault.Is(cause, fault.Unavailable) {
		return cause
	}
	call := strings.Join(append([]string{j.Function}, j.Args[:min(1, len(j.Args))]...), " ")
	return fault.New(fault.Conflict, "a command on the host did not succeed").WithDetail("%s did not succeed on %s: %v", call, j.Host, cause)
}

func describe(o cloud.Outcome) string {
	text := string(o.Status)
	if o.Reason != "" {
		text += ", " + o.Reason
	} else if o.ExitCode != nil {
		text += fmt.Sprint(" with exit code ", *o.ExitCode)
	}
	if words := cmp.Or(strings.TrimSpace(string(o.Stderr)), strings.TrimSpace(string(o.Stdout))); words != "" {
		text += fmt.Sprintf(": %q", words[max(0, len(words)-quotedOutput):])
	}
	return text
}
