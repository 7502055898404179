package client

import (
	"context"
	"net/http"
	"time"
)

// HostEvacuationOptions describe the evacuation of a whole host.
type HostEvacuationOptions struct {
	// AcceptLag starts standbys that were further behind than failover.max_lag.
	AcceptLag bool `json:"accept_lag,omitempty"`
}

// HostEvacuationPlan is what EvacuateHost would do.
type HostEvacuationPlan struct {
	Host string `json:"host"`
	// Fence means that the host's power would be cut first.
	Fence bool `json:"fence"`
	// Refusal is why nothing would be done.
	Refusal string           `json:"refusal,omitempty"`
	Servers []FailoverServer `json:"servers"`
}

// Failover is the restart of a dead host's servers on other hosts, whether or not somebody asked for it.
type Failover struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// State is fencing, evacuating or waiting, and in the end done, incomplete (with servers left on the host) or
	// failed (with no proof that the host is off).
	State string `json:"state"`
	// Outcome says why it failed, or is incomplete.
	Outcome string `json:"outcome,omitempty"`
	// Automatic means that Ferry took the host for dead, on this Evidence.
	Automatic bool   `json:"automatic"`
	Evidence  string `json:"evidence,omitempty"`
	// UserName is who asked for it, if it is not Automatic.
	UserName    string     `json:"user_name,omitempty"`
	LastHeardAt time.Time  `json:"last_heard_at"`
	StartedAt   time.Time  `json:"started_at"`
	FencedAt    *time.Time `json:"fenced_at,omitempty"`
	FinishedAt  *time.Time `json:"finished_at,omitempty"`
	// Servers is left out of lists.
	Servers []FailoverServer `json:"servers,omitempty"`
}

// Settled reports whether the failover has done all that it can for now.
func (f Failover) Settled() bool { return f.FinishedAt != nil || f.State == "waiting" }

// FailoverServer is one server in a failover, or in its plan.
type FailoverServer struct {
	ServerID string `json:"server_id"`
	Name     string `json:"name"`
	Priority int    `json:"priority"`
	// State is planned, starting, evacuated, waiting, or left if something else has taken it off the host.
	State string `json:"state"`
	// From is standby, shared_storage or ceph, once the server has a Destination.
	From        string `json:"from,omitempty"`
	Destination string `json:"destination,omitempty"`
	MoveID      string `json:"move_id,omitempty"`
	// Recovery is set for a server that has started from its standby, or is planned to.
	Recovery *Recovery `json:"recovery,omitempty"`
	// Problem says why it waits.
	Problem string `json:"problem,omitempty"`
}

// FailoverStatus says whether a dead host would be fenced unasked.
type FailoverStatus struct {
	// Enabled is the setting failover.enabled.
	Enabled bool `json:"enabled"`
	// Armed is false from the time that an operator disarms failover until one arms it again.
	Armed      bool       `json:"armed"`
	DisarmedBy string     `json:"disarmed_by,omitempty"`
	DisarmedAt *time.Time `json:"disarmed_at,omitempty"`
	Reason     string     `json:"reason,omitempty"`
	// Held lists the hosts that are down, and are not fenced.
	Held []HeldHost `json:"held"`
}

// HeldHost is a host that is down, and is not fenced.
type HeldHost struct {
	Host string `json:"host"`
	// Cause is disarmed, maintenance, too_many, controller_away, alive, no_witness or no_fence.
	Cause  string `json:"cause"`
	Reason string `json:"reason"`
}

// FailoverArming arms or disarms failover for the whole cloud.
type FailoverArming struct {
	// Armed must be given.
	Armed *bool `json:"armed"`
	// Reason tells others why it is disarmed.
	Reason string `json:"reason,omitempty"`
}

// PlanHostEvacuation returns what EvacuateHost would do, and changes nothing.
func (c *Client) PlanHostEvacuation(
	ctx context.Context, host string, options HostEvacuationOptions,
) (HostEvacuationPlan, error) {
	reply, _, err := do[map[string]HostEvacuationPlan](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("hosts", host, "evacuation", "dry-run"), body: options,
	})
	return reply["plan"], err
}

// EvacuateHost fences a dead host if that is needed, and restarts its servers on others. It is for administrators,
// as are all the methods on failovers.
func (c *Client) EvacuateHost(ctx context.Context, host string, options HostEvacuationOptions) (Failover, error) {
	reply, _, err := do[map[string]Failover](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("hosts", host, "evacuation"), body: options,
	})
	return reply["failover"], err
}

// Failovers lists the failovers of a host, or of all if host is "", newest first.
func (c *Client) Failovers(ctx context.Context, host string) ([]Failover, error) {
	return getAll(ctx, c, ferryService, "/failovers", "failovers", queryOf("host", host),
		func(f Failover) string { return f.ID })
}

// Failover finds a failover, with its servers, by its id. Given a host's name, it finds that host's latest.
func (c *Client) Failover(ctx context.Context, failoverOrHost string) (Failover, error) {
	id := failoverOrHost
	if !isUUID(id) {
		latest, err := get[[]Failover](ctx, c, ferryService, "/failovers", "failovers", queryOf("host", id, "limit", "1"))
		if err != nil {
			return Failover{}, err
		} else if len(latest) == 0 || id == "" {
			return exactlyOne[Failover]("failover, or host that has had one,", id, nil, nil)
		}
		id = latest[0].ID
	}
	return get[Failover](ctx, c, ferryService, pathOf("failovers", id), "failover", nil)
}

// WaitForFailover follows a failover until it is Settled, and passes each state to watch unless that is nil.
func (c *Client) WaitForFailover(ctx context.Context, id string, watch func(Failover)) (Failover, error) {
	read := func() (Failover, error) { return c.Failover(ctx, id) }
	return poll(ctx, 250*time.Millisecond, read, func(f Failover) bool {
		if watch != nil {
			watch(f)
		}
		return f.Settled()
	})
}

// FailoverStatus says whether failover is on, and which hosts are down and not fenced.
func (c *Client) FailoverStatus(ctx context.Context) (FailoverStatus, error) {
	return get[FailoverStatus](ctx, c, ferryService, "/failover-status", "status", nil)
}

// ArmFailover arms or disarms failover.
func (c *Client) ArmFailover(ctx context.Context, arming FailoverArming) error {
	return c.exec(ctx, http.MethodPut, ferryService, "/failover-status", arming)
}
