package hostcheck

import (
	"context"
	"net/http"
	"time"

	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/virt"
)

const (
	maxSkew      = 5 * time.Second
	datePatience = 2 * time.Second
)

// clock matters because a guest takes its time from its host at each start, and a move's off time is read from two hosts' clocks.
func (h host) clock() []virt.Finding {
	const remedy = "install chrony or systemd-timesyncd, with the same time servers here and on the controllers"
	skew, compared := h.skew()
	if skew.Abs() > maxSkew {
		way := "ahead of"
		if skew < 0 {
			way = "behind"
		}
		return problem(remedy, "the clock is %s %s that of the image API, and guests take their time from it",
			skew.Abs().Round(time.Second), way)
	}
	if steered, err := h.synchronised(); err != nil {
		return note("see `timedatectl`", "cannot ask whether the clock is synchronised: %v", err)
	} else if !steered {
		return note(remedy, "the clock is not synchronised, and guests take their time from it")
	}
	if compared {
		return ok("the clock is synchronised, and agrees with that of the image API")
	}
	return ok("the clock is synchronised")
}

// skew is the least by which this clock must be ahead of the Date of the image API, which is the one
// controller that a host can ask without an account.
func (h host) skew() (skew time.Duration, compared bool) {
	ctx, cancel := context.WithTimeout(context.Background(), datePatience)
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
	theirs, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return 0, false
	}
	// The header is cut to whole seconds.
	return max(asked.Sub(theirs.Add(time.Second)), 0) + min(time.Since(theirs), 0), true
}
