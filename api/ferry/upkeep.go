package ferry

import (
	"cmp"
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/upkeeps"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) upkeepRoutes() []rest.Route {
	return []rest.Route{
		rest.Post("/host-operations", rest.Admin, a.startUpkeep),
		rest.Post("/host-operations/dry-run", rest.Admin, a.planUpkeep).ReadOnly(),
		rest.Get("/host-operations", rest.Admin, a.listUpkeeps),
		rest.Get("/host-operations/{id}", rest.Admin, func(r *rest.Request) (rest.Reply, error) { return a.showUpkeep(r, r.Var("id")) }),
		rest.Post("/host-operations/{id}/pause", rest.Admin, a.steer(cloud.UpkeepPaused)),
		rest.Post("/host-operations/{id}/resume", rest.Admin, a.steer(cloud.UpkeepRunning)),
		rest.Post("/host-operations/{id}/cancel", rest.Admin, a.steer(cloud.UpkeepCancelled)),
	}
}

func (a *api) startUpkeep(r *rest.Request) (rest.Reply, error) {
	request, err := decodeUpkeep(r)
	if err != nil {
		return rest.Reply{}, err
	}
	id, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.StartUpkeep, request)
	if err != nil {
		return rest.Reply{}, err
	}
	reply, err := a.showUpkeep(r, id)
	return reply.WithStatus(http.StatusAccepted), err
}

func (a *api) planUpkeep(r *rest.Request) (rest.Reply, error) {
	request, err := decodeUpkeep(r)
	if err != nil {
		return rest.Reply{}, err
	}
	plan, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.PlanUpkeep, request)
	if err != nil {
		return rest.Reply{}, err
	}
	moves, err := viewPlannedTrips(a.db.Read(r.Context()), plan.Trips)
	return rest.OK("plan", client.HostPlan{Request: viewTerms(plan.Terms), Hosts: plan.Hosts, LeftOut: plan.Terms.LeftOut, Refusal: plan.Refusal, Moves: moves}), err
}

func (a *api) steer(wish cloud.UpkeepState) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		u, err := upkeeps.Get(a.db.Read(r.Context()), r.Var("id"))
		if err != nil {
			return rest.Reply{}, err
		}
		steering, err := decodeSteering(r, &u, wish)
		if err == nil {
			_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.SteerUpkeep, steering)
		}
		return rest.Empty(http.StatusAccepted), err
	}
}

func (a *api) listUpkeeps(r *rest.Request) (rest.Reply, error) {
	page, err := r.Page()
	query := a.db.Read(r.Context()).Order("id DESC").Limit(page.Limit)
	if err == nil && page.Marker != "" {
		var marker db.Upkeep
		marker, err = upkeeps.Get(a.db.Read(r.Context()), page.Marker)
		query, err = query.Where("id < ?", marker.ID), fault.AsInvalid(err)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	list, err := db.All[db.Upkeep](query)
	return rest.OK("host_operations", rest.Map(list, viewUpkeep)), err
}

func viewUpkeep(u *db.Upkeep) client.HostOperation {
	return client.HostOperation{
		ID: u.UUID, Request: viewTerms(u.Terms), User: cmp.Or(u.Caller.UserName, u.Caller.UserID),
		State: string(u.State), Outcome: u.Outcome, LeftOut: u.Terms.LeftOut, CreatedAt: u.CreatedAt, FinishedAt: u.FinishedAt,
	}
}

func (a *api) showUpkeep(r *rest.Request, id string) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	u, err := upkeeps.Get(read, id)
	turns, turnsErr := upkeeps.Turns(read, u.ID)
	runs, runsErr := db.All[db.ScriptRun](read.Where("upkeep_id = ?", u.ID).Order("id"))
	moves, movesErr := viewTrips(r, read, u.ID)
	disabled, disabledErr := db.All[db.Host](read.Select("name", "disabled_reason").Where("disabled AND name IN (SELECT host FROM turns WHERE upkeep_id = ?)", u.ID))
	if err := cmp.Or(err, turnsErr, runsErr, movesErr, disabledErr); err != nil {
		return rest.Reply{}, err
	}
	view, reasons := viewUpkeep(&u), map[string]string{}
	for _, host := range disabled {
		reasons[host.Name] = host.DisabledReason
	}
	view.Moves, view.Hosts = moves, rest.Map(turns, func(t *db.Turn) client.HostTurn {
		reason, isDisabled := reasons[t.Host]
		return client.HostTurn{Host: t.Host, Phase: string(t.Phase), Waiting: t.Waiting, Problem: t.Problem, Disabled: isDisabled, DisabledReason: reason}
	})
	view.Scripts = rest.Map(runs, func(run *db.ScriptRun) client.HostScript {
		status := cmp.Or(run.Status, cloud.TargetRunning)
		if run.Status == "" && u.FinishedAt != nil {
			status = cloud.TargetUnknown
		}
		return client.HostScript{Host: run.Host, Purpose: run.Purpose, Script: run.Script, SHA256: run.Digest, JobID: run.Job, Status: string(status)}
	})
	return rest.OK("host_operation", view), nil
}
