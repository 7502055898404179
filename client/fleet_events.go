package client

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// FleetEvent is something that happened to a job, a minion, a key or a script.
type FleetEvent struct {
	ID int64 `json:"id"`
	// Tag is a path such as job/ID/ret/host1.
	Tag    string    `json:"tag"`
	At     time.Time `json:"at"`
	User   string    `json:"user,omitempty"`
	Detail string    `json:"detail,omitempty"`
}

// FleetEvents is a stretch of events, and the id to go on after.
type FleetEvents struct {
	Events []FleetEvent `json:"events"`
	Last   int64        `json:"last"`
}

// WatchFleet passes watch each event after an id, in order and with none left out, until ctx ends or
// watch fails. A negative id stands for the latest event.
func (c *Client) WatchFleet(ctx context.Context, after int64, watch func(FleetEvent) error) error {
	for {
		query := queryOf("wait", "true")
		if after >= 0 {
			query.Set("after", strconv.FormatInt(after, 10))
		}
		page, err := throughOutage(ctx, outagePatience, func() (FleetEvents, error) {
			return fleetCall[FleetEvents](ctx, c, http.MethodGet, query, nil, "events")
		})
		for i := 0; i < len(page.Events) && err == nil; i++ {
			err = watch(page.Events[i])
		}
		after = page.Last
		if err != nil {
			return err
		}
	}
}
