package hostcheck

import (
	"context"
	"net/http"
	"time"

	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/virt"
)

const (
	maxSkew     = 5 * time.Second
	dateTimeout = 2 * time.Second
)

// clock checks the host's time. A guest takes its time from its host at each start, and a move's off time is
// computed from two hosts' clocks.
func (h host) clock() []virt.Finding {
	const remedy = "install chrony or systemd-timesyncd, with the same time servers here and on the controllers"
	skew, compared := h.skew()
	if skew.Abs() > maxSkew {
		direction := "ahead of"
		if skew < 0 {
			direction = "behind"
		}
		return problem(remedy, "the clock is %s %s that of the image API, and guests take their time from it",
			skew.Abs().Round(time.Second), direction)
	}
	inSync, err := h.synchronised()
	if err != nil {
		return note("see `timedatectl`", "cannot ask whether the clock is synchronised: %v", err)
	}
	if !inSync {
		return note(remedy, "the clock is not synchronised, and guests take their time from it")
	}
	if compared {
		return ok("the clock is synchronised, and agrees with that of the image API")
	}
	return ok("the clock is synchronised")
}

// skew compares this clock with the Date header of the image API, which is the only controller that a host
// can ask without an account. It returns the smallest difference that the answer proves, which is positive if
// this clock is ahead.
func (h host) skew() (skew time.Duration, compared bool) {
	ctx, cancel := context.WithTimeout(context.Background(), dateTimeout)
	defer cancel()
	transport, transportErr := certs.Transport(h.cfg.Images.CAFile)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, h.cfg.Images.URL, nil)
	if transportErr != nil || err != nil {
		return 0, false
	}
	request.Close = true
	asked := time.Now()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, false
	}
	_ = response.Body.Close()
	apiTime, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return 0, false
	}
	// The header is rounded down to whole seconds.
	return max(asked.Sub(apiTime.Add(time.Second)), 0) + min(time.Since(apiTime), 0), true
}
