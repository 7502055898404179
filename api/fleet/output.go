package fleet

import (
	"cmp"
	"math"
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/fleet/store"
)

const maxOutputPage = 1 << 20

func showOverview(s *store.Store, r *rest.Request) (rest.Reply, error) {
	if err := cmp.Or(r.OnlyQuery(), r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	job, tails, err := s.Overview(r.Context(), r.Var("id"))
	results := rest.Map(tails, func(t *store.Tail) client.JobTail {
		return client.JobTail{JobResult: viewResult(&t.Target), StdoutBytes: t.StdoutBytes, StderrBytes: t.StderrBytes}
	})
	return rest.Reply{Status: http.StatusOK, Body: client.JobOverview{Job: viewJob(&job), Results: results}}, err
}

func showOutput(s *store.Store, r *rest.Request) (rest.Reply, error) {
	stderr, stderrErr := r.QueryBool("stderr")
	start, startErr := r.QueryCount("start")
	limit, err := r.QueryCount("limit")
	if limit > maxOutputPage {
		err = rest.Invalid("limit", "it must be at most 1048576")
	}
	if err := cmp.Or(r.OnlyQuery("stderr", "start", "limit"), stderrErr, startErr, err); err != nil {
		return rest.Reply{}, err
	}
	start = min(start, math.MaxInt32-1)
	page, err := s.Output(r.Context(), r.Var("id"), r.Var("minion"), stderr, start, cmp.Or(limit, maxOutputPage))
	piece := client.JobOutput{
		Minion: r.Var("minion"), Stderr: stderr, Start: int(start), Data: append([]byte{}, page.Data...),
	}
	return rest.Reply{Status: http.StatusOK, Body: client.JobOutputPage{JobOutput: piece, Total: page.Total}}, err
}
