package client

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// Standby says how well a server is protected against the death of its host.
type Standby struct {
	// State is "unprotected"; "waiting" while the server has no standby; "copying" until that is "whole"; or
	// "failed" if it will not become whole until somebody removes the cause.
	State string `json:"state"`
	// Host is shown only to administrators.
	Host string `json:"host,omitempty"`
	// Instant is the moment of the guest's disks that a whole standby holds. LagSeconds is its age.
	Instant    *time.Time `json:"instant,omitempty"`
	LagSeconds float64    `json:"lag_seconds"`
	// BytesDone and BytesTotal are the progress of the round under way. BytesSent counts from the last start of the
	// agent on the guest's host.
	BytesDone  int64 `json:"bytes_done"`
	BytesTotal int64 `json:"bytes_total"`
	BytesSent  int64 `json:"bytes_sent"`
	// Resync says why the whole disk was last read, and ResyncAt when.
	Resync   string     `json:"resync,omitempty"`
	ResyncAt *time.Time `json:"resync_at,omitempty"`
	// Problem says why there is no standby, or why it falls behind.
	Problem string `json:"problem,omitempty"`
	// Verification is the result of the last VerifyStandby.
	Verification *StandbyVerification `json:"verification,omitempty"`
}

// StandbyVerification is the result of comparing a standby with its guest's disks.
type StandbyVerification struct {
	Instant       time.Time `json:"instant"`
	BytesCompared int64     `json:"bytes_compared"`
	// BytesRepaired counts the bytes that differed, and have been sent again.
	BytesRepaired int64 `json:"bytes_repaired"`
	// BadSnapshots lists the ids of the snapshots that differed, for which the standby is made anew.
	BadSnapshots []string `json:"bad_snapshots,omitempty"`
}

// ProtectOptions describe a standby.
type ProtectOptions struct {
	// Host, for administrators, is where the standby is made. If that host fails, it is rebuilt on another.
	Host string `json:"host,omitempty"`
}

// Standby returns the present state of a server's protection.
func (c *Client) Standby(ctx context.Context, serverID string) (Standby, error) {
	return get[Standby](ctx, c, ferryService, pathOf("servers", serverID, "standby"), "standby", nil)
}

// Protect asks for a standby. The request's own work ends at once; WaitForStandby waits for the copy.
func (c *Client) Protect(ctx context.Context, serverID string, options ProtectOptions) (Request, error) {
	return c.postForServer(ctx, serverID, call{path: pathOf("servers", serverID, "protect"), body: options})
}

// Unprotect gives a server's standby up.
func (c *Client) Unprotect(ctx context.Context, serverID string) (Request, error) {
	return c.postForServer(ctx, serverID, call{path: pathOf("servers", serverID, "unprotect")})
}

// VerifyStandby begins to compare every block of the standby with the guest's. Its work fails if any differs.
func (c *Client) VerifyStandby(ctx context.Context, serverID string) (Request, error) {
	return c.postForServer(ctx, serverID, call{path: pathOf("servers", serverID, "standby", "verify")})
}

// WaitForStandby waits until a server's standby is whole, and passes each state to watch unless that is nil. It
// returns an error if the standby cannot become whole. If ctx ends first, the copying continues.
func (c *Client) WaitForStandby(ctx context.Context, serverID string, watch func(Standby)) (Standby, error) {
	read := func() (Standby, error) { return c.Standby(ctx, serverID) }
	standby, err := poll(ctx, 250*time.Millisecond, read, func(s Standby) bool {
		if watch != nil {
			watch(s)
		}
		return s.State != "waiting" && s.State != "copying"
	})
	if err == nil && standby.State != "whole" {
		err = fmt.Errorf("the server has no whole standby: %s", cmp.Or(standby.Problem, "it is not protected"))
	}
	return standby, err
}
