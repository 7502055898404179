package client

import (
	"context"
	"net/http"
)

// LiveMove holds what is particular to a live migration.
type LiveMove struct {
	// PauseSeconds is how long the guest was paused. It is 0 for one that was paused anyway, and if the source
	// could not report it.
	PauseSeconds float64 `json:"pause_seconds"`
	// ThrottlePercent is the share of their time that the guest's processors were denied, at most.
	ThrottlePercent int `json:"throttle_percent"`
	// Pass counts the passes over the memory, and PauseBudgetSeconds is the pause that is allowed now. Both are
	// set only while the memory is being sent, and never in a list.
	Pass               int64   `json:"pass,omitempty"`
	PauseBudgetSeconds float64 `json:"pause_budget_seconds,omitempty"`
	// Forced means that the guest was paused early, by ForceMove.
	Forced bool `json:"forced"`
	// WholeMemory is as in a LivePlan.
	WholeMemory bool `json:"whole_memory"`
	// InDoubt means that only the destination knows whether it has the guest, which may be paused until it
	// answers.
	InDoubt bool `json:"in_doubt"`
	// Restarted means that the guest's memory was lost in a crash, and that it was booted from its disks.
	Restarted bool `json:"restarted"`
}

// LivePlan is what a live migration is expected to cost, from watching the guest for a second.
type LivePlan struct {
	Seconds      float64 `json:"seconds"`
	PauseSeconds float64 `json:"pause_seconds"`
	// DirtyBytesPerSecond is how fast the guest changes its memory.
	DirtyBytesPerSecond int64 `json:"dirty_bytes_per_second"`
	// LinkBytesPerSecond is the speed of the source's last large transfer, or 1 Gbit/s if there was none, and at
	// most transfer.bandwidth.
	LinkBytesPerSecond int64 `json:"link_bytes_per_second"`
	// Throttled means that the guest is too busy for the link, and would be slowed down.
	Throttled bool `json:"throttled"`
	// WholeMemory means that the guest is paused while all its memory is sent. That is for an emulated guest
	// under a QEMU before version 9, which would otherwise corrupt it.
	WholeMemory bool `json:"whole_memory"`
}

// MoveFilter narrows a list of moves. Its zero value matches all that the user may see.
type MoveFilter struct {
	ServerID, Status string
	// Host, for administrators, may be the source or the destination.
	Host string
}

// Moves lists moves, newest first.
func (c *Client) Moves(ctx context.Context, filter MoveFilter) ([]Move, error) {
	query := queryOf("server", filter.ServerID, "status", filter.Status, "host", filter.Host)
	return getAll(ctx, c, ferryService, "/moves", "moves", query, func(m Move) string { return m.ID })
}

// Move finds a move, with its steps, by its id. Given a server's name or id, it finds that server's latest.
func (c *Client) Move(ctx context.Context, moveOrServer string) (Move, error) {
	show := func(id string) (Move, error) {
		return get[Move](ctx, c, ferryService, pathOf("moves", id), "move", nil)
	}
	if isUUID(moveOrServer) {
		if move, err := show(moveOrServer); !hasStatus(err, http.StatusNotFound) {
			return move, err
		}
	}
	server, err := c.Server(ctx, moveOrServer)
	if hasStatus(err, http.StatusNotFound) {
		return exactlyOne[Move]("move or server", moveOrServer, nil, nil)
	} else if err != nil {
		return Move{}, err
	}
	latest, err := get[[]Move](ctx, c, ferryService, "/moves", "moves", queryOf("server", server.ID, "limit", "1"))
	if err != nil {
		return Move{}, err
	}
	if len(latest) == 0 {
		return Move{}, &Error{Status: http.StatusNotFound, Message: "Server " + server.Name + " has never moved."}
	}
	return show(latest[0].ID)
}

// CancelMove asks for a move to be undone. That is possible until the destination may have started the guest.
func (c *Client) CancelMove(ctx context.Context, moveID string) error {
	return c.exec(ctx, http.MethodPost, ferryService, pathOf("moves", moveID, "cancel"), nil)
}

// ForceMove lets a running live migration finish, by pausing the guest as soon as its disks have been copied.
func (c *Client) ForceMove(ctx context.Context, moveID string) error {
	return c.exec(ctx, http.MethodPost, ferryService, pathOf("moves", moveID, "force-complete"), nil)
}

// StartMove is Resize or Migrate with Ferry's own options.
func (c *Client) StartMove(ctx context.Context, serverID string, options MoveOptions) (Request, error) {
	return c.postForServer(ctx, serverID, call{path: pathOf("servers", serverID, "moves"), body: options})
}

// PlanMove returns what StartMove would do, or the error that it would fail with, and changes nothing. If no
// host fits, it returns both the error and the plan, which says why.
func (c *Client) PlanMove(ctx context.Context, serverID string, options MoveOptions) (MovePlan, error) {
	path := pathOf("servers", serverID, "moves", "dry-run")
	reply, id, err := do[map[string]MovePlan](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: path, body: options,
	})
	if err == nil {
		err = reply["plan"].refusal(id)
	}
	return reply["plan"], err
}
