package client

import (
	"context"
	"net/http"
	"time"
)

// HostRequest asks for a drain, a restore or a maintenance. Fields that are left zero take their defaults.
type HostRequest struct {
	// Kind is "drain", "restore" or "maintain". Target is a host's name or, for a maintenance, a target as in a
	// JobRequest.
	Kind       string `json:"kind"`
	Target     string `json:"target"`
	TargetType string `json:"target_type,omitempty"`
	// Mode says how running servers move: "live", "cold", or by default "auto", which is live where it can be.
	Mode string `json:"mode,omitempty"`
	// Parallel is how many servers leave one host at a time. The default is 2.
	Parallel int `json:"parallel,omitempty"`
	// Life is the life check that a restarted guest must pass before its move is confirmed: "disk", "agent",
	// "tcp:PORT" or "script:NAME". It must pass within LifeTimeoutSeconds, which defaults to five minutes.
	Life               string  `json:"life,omitempty"`
	LifeTimeoutSeconds float64 `json:"life_timeout_seconds,omitempty"`
	// Partial proceeds even if some servers cannot move. ConfirmPending confirms other users' unconfirmed moves
	// that are in the way.
	Partial        bool `json:"partial,omitempty"`
	ConfirmPending bool `json:"confirm_pending,omitempty"`
	// Return makes a restore bring back the servers that were moved off the host.
	Return bool `json:"return,omitempty"`

	// The following fields are for a maintenance.
	Script         string     `json:"script,omitempty"`
	Reboot         bool       `json:"reboot,omitempty"`
	Check          string     `json:"check,omitempty"`
	MaxUnavailable int        `json:"max_unavailable,omitempty"`
	StopBy         *time.Time `json:"stop_by,omitempty"`

	// These digests, if set, pin the content of Script, Check and Life's script. PlanHostOperation fills them
	// in.
	ScriptSHA256 string `json:"script_sha256,omitempty"`
	CheckSHA256  string `json:"check_sha256,omitempty"`
	LifeSHA256   string `json:"life_sha256,omitempty"`
}

// HostOperation is a drain, a restore or a maintenance. A list leaves out Hosts, Moves and Scripts.
type HostOperation struct {
	ID      string      `json:"id"`
	Request HostRequest `json:"request"`
	User    string      `json:"user"`
	// State is running, pausing, cancelling, paused, failed, cancelled or done. Outcome says why the operation
	// stopped before it was done.
	State      string       `json:"state"`
	Outcome    string       `json:"outcome,omitempty"`
	CreatedAt  time.Time    `json:"created_at"`
	FinishedAt *time.Time   `json:"finished_at,omitempty"`
	Hosts      []HostTurn   `json:"hosts,omitempty"`
	Moves      []HostMove   `json:"moves,omitempty"`
	Scripts    []HostScript `json:"scripts,omitempty"`
	// LeftOut is as in a HostPlan.
	LeftOut []string `json:"left_out,omitempty"`
}

// HostScript is one run of a maintenance's script or check.
type HostScript struct {
	Host string `json:"host"`
	// Purpose is "script" or "check", and Script is NAME@VERSION.
	Purpose string `json:"purpose"`
	Script  string `json:"script"`
	SHA256  string `json:"sha256"`
	JobID   string `json:"job_id"`
	// Status is that of the job on the host.
	Status string `json:"status"`
}

// HostTurn is the progress of an operation's task on one host.
type HostTurn struct {
	Host string `json:"host"`
	// Phase is waiting, draining, script, verifying, rebooting, checking, restoring, done or removed.
	Phase   string `json:"phase"`
	Waiting string `json:"waiting,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Disabled and DisabledReason are the host's current state, whether or not this operation set it.
	Disabled       bool   `json:"disabled,omitempty"`
	DisabledReason string `json:"disabled_reason,omitempty"`
}

// HostMove is one server's move, as part of the task on Host. Its figures are estimates in a plan, and
// measurements otherwise.
type HostMove struct {
	// Kind is empty for a server, or else volume or volume_snapshot. VolumeID is then set in place of ServerID.
	Kind        string `json:"kind,omitempty"`
	VolumeID    string `json:"volume_id,omitempty"`
	Host        string `json:"host"`
	ServerID    string `json:"server_id"`
	Name        string `json:"name"`
	Source      string `json:"source"`
	Destination string `json:"destination,omitempty"`
	// Restarts means that the guest runs, and so is stopped and started.
	Restarts bool `json:"restarts"`
	// RestartReason says why it does not move live instead.
	RestartReason string `json:"restart_reason,omitempty"`
	// Live means that it moves while it runs, with a pause of PauseSeconds.
	Live         bool    `json:"live"`
	PauseSeconds float64 `json:"pause_seconds,omitempty"`
	// Phase is planned, blocked, moving, awaiting_life, confirming, reverting, moved or failed.
	Phase   string `json:"phase"`
	Problem string `json:"problem,omitempty"`
	MoveID  string `json:"move_id,omitempty"`
	// Step is the step that is under way.
	Step       *Step   `json:"step,omitempty"`
	Bytes      int64   `json:"bytes"`
	OffSeconds float64 `json:"off_seconds"`
	// Power is running, stopped, paused or suspended.
	Power string `json:"power,omitempty"`
	// EarlierFailure is why the previous attempt failed, if there was one.
	EarlierFailure string `json:"earlier_failure,omitempty"`
	// ProjectID is the project that owns the server.
	ProjectID string `json:"project_id,omitempty"`
}

// HostPlan is what an operation would do, with the hosts in their order. Refusal is why it would not start.
type HostPlan struct {
	Hosts   []string   `json:"hosts"`
	Moves   []HostMove `json:"moves"`
	Refusal string     `json:"refusal,omitempty"`
	// Request is the planned request with its scripts pinned. Pass it to StartHostOperation to run exactly the
	// scripts that were planned.
	Request HostRequest `json:"request"`
	// LeftOut lists the machines that the target may have meant but that the operation cannot include, each
	// with the reason.
	LeftOut []string `json:"left_out,omitempty"`
}

// ResumeOptions replaces some of an operation's options when it resumes. A StopBy that has passed is dropped.
type ResumeOptions struct {
	StopBy *time.Time `json:"stop_by,omitempty"`
	// A Script with new content runs on every host that is not done, even on one that already ran the old
	// script.
	Script string `json:"script,omitempty"`
	Check  string `json:"check,omitempty"`
	Life   string `json:"life,omitempty"`
}

// PlanHostOperation returns what StartHostOperation would do, and changes nothing.
func (c *Client) PlanHostOperation(ctx context.Context, request HostRequest) (HostPlan, error) {
	reply, _, err := do[map[string]HostPlan](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: "/host-operations/dry-run", body: request,
	})
	return reply["plan"], err
}

// StartHostOperation returns once the operation is stored.
func (c *Client) StartHostOperation(ctx context.Context, request HostRequest) (HostOperation, error) {
	reply, _, err := do[map[string]HostOperation](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: "/host-operations", body: request,
	})
	return reply["host_operation"], err
}

// HostOperations lists the host operations, newest first.
func (c *Client) HostOperations(ctx context.Context) ([]HostOperation, error) {
	return getAll(ctx, c, ferryService, "/host-operations", "host_operations", queryOf(), func(o HostOperation) string {
		return o.ID
	})
}

// HostOperation finds a host operation by its id.
func (c *Client) HostOperation(ctx context.Context, id string) (HostOperation, error) {
	return get[HostOperation](ctx, c, ferryService, pathOf("host-operations", id), "host_operation", nil)
}

// PauseHostOperation lets the moves and commands under way end, and starts no more.
func (c *Client) PauseHostOperation(ctx context.Context, id string) error {
	return c.changeHostOperation(ctx, id, "pause", ResumeOptions{})
}

// ResumeHostOperation continues a host operation that is paused or has failed.
func (c *Client) ResumeHostOperation(ctx context.Context, id string, options ResumeOptions) error {
	return c.changeHostOperation(ctx, id, "resume", options)
}

// CancelHostOperation stops a host operation for good, and undoes the moves that can still be undone. Hosts
// stay disabled.
func (c *Client) CancelHostOperation(ctx context.Context, id string) error {
	return c.changeHostOperation(ctx, id, "cancel", ResumeOptions{})
}

func (c *Client) changeHostOperation(ctx context.Context, id, verb string, options ResumeOptions) error {
	return c.exec(ctx, http.MethodPost, ferryService, pathOf("host-operations", id, verb), options)
}

// WaitHostOperation passes each state of an operation to watch, until the operation stops. If ctx ends first,
// the operation keeps running.
func (c *Client) WaitHostOperation(ctx context.Context, id string, watch func(HostOperation)) (HostOperation, error) {
	return poll(ctx, time.Second, func() (HostOperation, error) { return c.HostOperation(ctx, id) },
		func(op HostOperation) bool {
			watch(op)
			return op.FinishedAt != nil
		})
}

// Resumption is the earlier name of ResumeOptions.
type Resumption = ResumeOptions
