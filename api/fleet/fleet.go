// Package fleet serves /ferry/v1/fleet: commands on the hosts. Not for import by other programs.
package fleet

import (
	"time"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/rpc"
)

const (
	prefix = "/ferry/v1/fleet"
	// longPollTimeout is how long a request with wait=true is held while nothing happens.
	longPollTimeout = 10 * time.Second
	maxDuration     = 366 * 24 * time.Hour
)

type handler func(*store.Store, *rest.Request) (rest.Reply, error)

// routes collects routes that all need the fleet role. Even reading needs it, because a job's output may
// contain a host's secrets.
type routes struct {
	open func() (*store.Store, error)
	all  []rest.Route
}

func (rs *routes) add(route func(string, rest.Access, rest.Handler) rest.Route, path string, h handler) {
	rs.all = append(rs.all, route(path, rest.Fleet, func(r *rest.Request) (rest.Reply, error) {
		s, err := rs.open()
		if err != nil {
			return rest.Reply{}, err
		}
		return h(s, r)
	}))
}

// jobRoutes returns the routes that both the API and a master's socket serve.
func jobRoutes(open func() (*store.Store, error)) *routes {
	rs := &routes{open: open}
	rs.add(rest.Post, "/jobs", startJob)
	rs.add(rest.Get, "/jobs", listJobs)
	rs.add(rest.Get, "/jobs/{id}", followJob)
	rs.add(rest.Get, "/jobs/{id}/overview", showOverview)
	rs.add(rest.Get, "/jobs/{id}/output/{minion}", showOutput)
	rs.add(rest.Post, "/jobs/{id}/cancel", cancelJob)
	rs.add(rest.Post, "/jobs/{id}/retry", retryJob)
	rs.add(rest.Get, "/minions", listMinions)
	return rs
}

// New returns the API.
func New(cfg config.Config, database *db.DB, node *rpc.Node) rest.API {
	s := store.New(database, cfg)
	if node != nil {
		s.Attach(node)
	}
	rs := jobRoutes(func() (*store.Store, error) { return s, nil })
	rs.add(rest.Post, "/minions/{name}/labels", labelMinion)
	rs.add(rest.Get, "/masters", listMasters)
	rs.add(rest.Get, "/keys", listKeys)
	rs.add(rest.Post, "/keys/accept", decideKeys((*store.Store).Accept))
	rs.add(rest.Post, "/keys/reject", decideKeys((*store.Store).Reject))
	rs.add(rest.Post, "/keys/delete", decideKeys((*store.Store).Delete))
	rs.add(rest.Post, "/tokens", newToken)
	rs.add(rest.Get, "/pillar", listPillar)
	rs.add(rest.Post, "/pillar", setPillar)
	rs.add(rest.Delete, "/pillar", unsetPillar)
	rs.add(rest.Post, "/scripts", addScript)
	rs.add(rest.Get, "/scripts", listScripts)
	rs.add(rest.Get, "/scripts/{name}", showScript)
	rs.add(rest.Delete, "/scripts/{name}", deleteScript)
	rs.add(rest.Get, "/events", listEvents)
	return rest.API{Prefix: prefix, Routes: rs.all}
}

func parseSeconds(field string, seconds float64) (time.Duration, error) {
	if seconds != 0 && (seconds < time.Millisecond.Seconds() || seconds > maxDuration.Seconds()) {
		return 0, rest.Invalid(field, "it must be between a millisecond and a year")
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

// pollParams reads the position after which a client wants results, and how long to wait for new ones.
func pollParams(r *rest.Request) (after int64, timeout time.Duration, err error) {
	after, err = r.QueryCount("after")
	if err != nil {
		return 0, 0, err
	}
	wait, err := r.QueryBool("wait")
	if wait {
		timeout = longPollTimeout
		r.LeaveQueue()
	}
	return after, timeout, err
}
