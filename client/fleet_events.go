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

// FleetEvents is a page of events. Last is the id after which the next page starts.
type FleetEvents struct {
	Events []FleetEvent `json:"events"`
	Last   int64        `json:"last"`
}

// WatchFleet calls watch for each event whose id follows after, in order and without gaps, until ctx ends or
// watch fails. If after is negative, only new events are passed.
func (c *Client) WatchFleet(ctx context.Context, after int64, watch func(FleetEvent) error) error {
	for {
		query := queryOf("wait", "true")
		if after >= 0 {
			query.Set("after", strconv.FormatInt(after, 10))
		}
		page, err := retryDuringOutage(ctx, outageTimeout, func() (FleetEvents, error) {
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
