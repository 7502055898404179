package ferry

import (
	"cmp"
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/failovers"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) failoverRoutes() []rest.Route {
	return []rest.Route{
		rest.Post("/hosts/{name}/evacuation", rest.Admin, a.evacuateHost),
		rest.Post("/hosts/{name}/evacuation/dry-run", rest.Admin, a.planHostEvacuation).ReadOnly(),
		rest.Get("/failovers", rest.Admin, a.listFailovers),
		rest.Get("/failovers/{id}", rest.Admin, func(r *rest.Request) (rest.Reply, error) {
			return a.showFailover(r, r.Var("id"))
		}),
		rest.Get("/failover-status", rest.Admin, a.showFailoverStatus),
		rest.Put("/failover-status", rest.Admin, a.armFailover),
	}
}

func decodeHostEvacuation(r *rest.Request) (wire.HostEvacuation, error) {
	options, err := rest.Decode[client.HostEvacuationOptions](r)
	return wire.HostEvacuation{Caller: r.Caller, Host: r.Var("name"), AcceptLag: options.AcceptLag}, err
}

func (a *api) evacuateHost(r *rest.Request) (rest.Reply, error) {
	r.SetAuditSubject(r.Var("name"))
	request, err := decodeHostEvacuation(r)
	if err != nil {
		return rest.Reply{}, err
	}
	id, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.EvacuateHost, request)
	if err != nil {
		return rest.Reply{}, err
	}
	reply, err := a.showFailover(r, id)
	return reply.WithStatus(http.StatusAccepted), err
}

func (a *api) planHostEvacuation(r *rest.Request) (rest.Reply, error) {
	request, err := decodeHostEvacuation(r)
	if err != nil {
		return rest.Reply{}, err
	}
	plan, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.PlanHostEvacuation, request)
	return rest.OK("plan", client.HostEvacuationPlan{
		Host:    request.Host,
		Fence:   plan.Fence,
		Refusal: plan.Refusal,
		Servers: rest.Map(plan.Servers, viewPlannedEvacuation),
	}), err
}

// These are the values of client.FailoverServer.From.
const (
	fromStandby = "standby"
	fromShared  = "shared_storage"
	fromCeph    = "ceph"
)

func viewPlannedEvacuation(p *wire.PlannedEvacuation) client.FailoverServer {
	view := client.FailoverServer{
		ServerID: p.ServerID, Name: p.Name, Priority: p.Priority, State: "planned", From: fromShared,
		Destination: p.Destination, Problem: p.Problem,
	}
	if p.Problem != "" {
		view.State, view.From = string(failoverdb.ServerWaiting), ""
	} else if p.FromCeph {
		view.From = fromCeph
	} else if !p.At.IsZero() {
		view.From = fromStandby
		view.Recovery = viewRecovery(&serverdb.Recovery{At: p.At, LastHeard: p.LastHeard, LostSnapshots: p.LostSnapshots})
	}
	return view
}

func viewFailover(f *failoverdb.Failover) client.Failover {
	return client.Failover{
		ID: f.UUID, Host: f.Host, State: string(f.State), Outcome: f.Outcome, Automatic: f.Automatic, Evidence: f.Evidence,
		UserName: f.Caller.UserName, LastHeardAt: f.LastHeard, StartedAt: f.CreatedAt, FencedAt: f.FencedAt,
		FinishedAt: f.FinishedAt,
	}
}

func (a *api) listFailovers(r *rest.Request) (rest.Reply, error) {
	page, err := r.Page()
	if err := cmp.Or(err, r.OnlyQuery("host", "limit", "marker")); err != nil {
		return rest.Reply{}, err
	}
	found, err := failovers.List(a.db.Read(r.Context()), r.Query.Get("host"), page)
	return rest.OK("failovers", rest.Map(found, viewFailover)), err
}

func (a *api) showFailover(r *rest.Request, id string) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	f, err := failoverdb.Get(read, id)
	if err != nil {
		return rest.Reply{}, err
	}
	rows, err := failovers.Servers(read, f)
	view := viewFailover(&f)
	for _, row := range rows {
		server := client.FailoverServer{
			ServerID: row.ServerID, Name: row.Name, Priority: row.Priority, State: string(row.State),
			MoveID: row.Move.UUID, Problem: row.Problem,
		}
		if row.Move.ID != 0 && (row.State == failoverdb.ServerStarting || row.State == failoverdb.ServerEvacuated) {
			server.From, server.Destination = fromStandby, row.Move.Destination
			server.Recovery = viewRecovery(row.Move.Figures.Recovery)
			if row.Move.Shared {
				server.From = fromShared
			} else if row.Move.Figures.FromCeph {
				server.From = fromCeph
			}
		}
		if row.State == failoverdb.ServerStarting && err == nil {
			var steps []operationdb.Step
			if steps, err = servers.Steps(read, row.OperationID); len(steps) > 0 {
				server.Problem = problemFor(r, steps[len(steps)-1].Waiting)
			}
		}
		view.Servers = append(view.Servers, server)
	}
	return rest.OK("failover", view), err
}

func (a *api) showFailoverStatus(r *rest.Request) (rest.Reply, error) {
	status, statusErr := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.DescribeFailover, wire.None{})
	disarming, err := failoverdb.Disarmed(a.db.Read(r.Context()))
	view := client.FailoverStatus{
		Enabled: status.Enabled, Armed: disarming.ID == 0, DisarmedBy: disarming.UserName, Reason: disarming.Reason,
		Held: rest.Map(status.Held, func(h *wire.HeldHost) client.HeldHost { return client.HeldHost(*h) }),
	}
	if !view.Armed {
		view.DisarmedAt = &disarming.CreatedAt
	}
	return rest.OK("status", view), cmp.Or(statusErr, err)
}

// armFailover needs no conductor and no broker, either of which may be what the planned work has taken down.
func (a *api) armFailover(r *rest.Request) (rest.Reply, error) {
	arming, err := rest.Decode[client.FailoverArming](r)
	if err == nil && arming.Armed == nil {
		err = rest.Invalid("armed", "give true or false")
	}
	if err == nil {
		err = failovers.SetArmed(r.Context(), a.db, r.Caller, *arming.Armed, arming.Reason)
	}
	return rest.Empty(http.StatusNoContent), err
}
