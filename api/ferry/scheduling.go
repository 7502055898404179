package ferry

import (
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/wire"
)

func (a *api) schedulingRoutes() []rest.Route { return nil }

// viewExplanation gives owners the tally, and administrators the hosts as well.
func viewExplanation(r *rest.Request, e wire.Explanation) client.Explanation {
	view := client.Explanation{Tally: rest.Map(e.Tally, func(c *wire.Count) client.Count { return client.Count(*c) })}
	if e.Refusal != nil {
		view.Refusal = e.Refusal.For(r.Caller.Admin())
	}
	for _, v := range e.Hosts {
		if v.Filter == "" {
			view.Passed++
		}
		if r.Caller.Admin() {
			scores := rest.Map(v.Scores, func(s *wire.Score) client.Score { return client.Score(*s) })
			view.Hosts = append(view.Hosts, client.Verdict{Host: v.Host, Filter: v.Filter, Reason: v.Reason, Weight: v.Weight, Scores: scores})
		}
	}
	return view
}
