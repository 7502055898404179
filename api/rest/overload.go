package rest

import "github.com/ferry/ferry/internal/fault"

// enter turns a request away before it has cost the database anything.
func (r *Request) enter() error {
	r.counted = true
	if most := r.server.MaxRequests; r.server.underWay.Add(1) > most && most > 0 {
		return fault.New(fault.TooMany, "The API is busy with %d other requests (api.max_requests), so this one was not begun; try again.", most)
	}
	return nil
}

func (r *Request) leave() {
	if r.counted {
		r.counted = false
		r.server.underWay.Add(-1)
	}
}
