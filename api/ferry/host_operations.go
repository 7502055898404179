package ferry

import (
	"cmp"
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hostops"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) hostOperationRoutes() []rest.Route {
	return []rest.Route{
		rest.Post("/host-operations", rest.Admin, a.startHostOperation),
		rest.Post("/host-operations/dry-run", rest.Admin, a.planHostOperation).ReadOnly(),
		rest.Get("/host-operations", rest.Admin, a.listHostOperations),
		rest.Get("/host-operations/{id}", rest.Admin, func(r *rest.Request) (rest.Reply, error) {
			return a.showHostOperation(r, r.Var("id"))
		}),
		rest.Post("/host-operations/{id}/pause", rest.Admin, a.changeHostOperation(hostop.Paused)),
		rest.Post("/host-operations/{id}/resume", rest.Admin, a.changeHostOperation(hostop.Running)),
		rest.Post("/host-operations/{id}/cancel", rest.Admin, a.changeHostOperation(hostop.Cancelled)),
	}
}

func (a *api) startHostOperation(r *rest.Request) (rest.Reply, error) {
	request, err := decodeHostOperation(r)
	if err != nil {
		return rest.Reply{}, err
	}
	id, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.StartHostOperation, request)
	if err != nil {
		return rest.Reply{}, err
	}
	reply, err := a.showHostOperation(r, id)
	return reply.WithStatus(http.StatusAccepted), err
}

func (a *api) planHostOperation(r *rest.Request) (rest.Reply, error) {
	request, err := decodeHostOperation(r)
	if err != nil {
		return rest.Reply{}, err
	}
	plan, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.PlanHostOperation, request)
	if err != nil {
		return rest.Reply{}, err
	}
	moves, err := viewPlannedMoves(a.db.Read(r.Context()), plan.Moves)
	return rest.OK("plan", client.HostPlan{
		Request: viewOptions(plan.Options),
		Hosts:   plan.Hosts,
		LeftOut: plan.Options.LeftOut,
		Refusal: plan.Refusal,
		Moves:   moves,
	}), err
}

func (a *api) changeHostOperation(state hostop.State) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		op, err := hostops.Get(a.db.Read(r.Context()), r.Var("id"))
		if err != nil {
			return rest.Reply{}, err
		}
		change, err := decodeChange(r, &op, state)
		if err == nil {
			_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.ChangeHostOperation, change)
		}
		return rest.Empty(http.StatusAccepted), err
	}
}

func (a *api) listHostOperations(r *rest.Request) (rest.Reply, error) {
	page, err := r.Page()
	query := a.db.Read(r.Context()).Order("id DESC").Limit(page.Limit)
	if err == nil && page.Marker != "" {
		var marker hostdb.Operation
		marker, err = hostops.Get(a.db.Read(r.Context()), page.Marker)
		query, err = query.Where("id < ?", marker.ID), fault.AsInvalid(err)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	list, err := db.All[hostdb.Operation](query)
	return rest.OK("host_operations", rest.Map(list, viewHostOperation)), err
}

func viewHostOperation(op *hostdb.Operation) client.HostOperation {
	return client.HostOperation{
		ID:         op.UUID,
		Request:    viewOptions(op.Options),
		User:       cmp.Or(op.Caller.UserName, op.Caller.UserID),
		State:      string(op.State),
		Outcome:    op.Outcome,
		LeftOut:    op.Options.LeftOut,
		CreatedAt:  op.CreatedAt,
		FinishedAt: op.FinishedAt,
	}
}

func (a *api) showHostOperation(r *rest.Request, id string) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	op, err := hostops.Get(read, id)
	tasks, tasksErr := hostops.HostTasks(read, op.ID)
	runs, runsErr := db.All[hostdb.ScriptRun](read.Where("upkeep_id = ?", op.ID).Order("id"))
	moves, movesErr := viewServerMoves(r, read, op.ID)
	disabled, disabledErr := db.All[hostdb.Host](read.Select("name", "disabled_reason").
		Where("disabled AND name IN (SELECT host FROM turns WHERE upkeep_id = ?)", op.ID))
	if err := cmp.Or(err, tasksErr, runsErr, movesErr, disabledErr); err != nil {
		return rest.Reply{}, err
	}
	view, reasons := viewHostOperation(&op), map[string]string{}
	for _, host := range disabled {
		reasons[host.Name] = host.DisabledReason
	}
	view.Moves, view.Hosts = moves, rest.Map(tasks, func(t *hostdb.HostTask) client.HostTurn {
		reason, isDisabled := reasons[t.Host]
		return client.HostTurn{
			Host:           t.Host,
			Phase:          string(t.Phase),
			Waiting:        t.Waiting,
			Problem:        t.Problem,
			Disabled:       isDisabled,
			DisabledReason: reason,
		}
	})
	view.Scripts = rest.Map(runs, func(run *hostdb.ScriptRun) client.HostScript {
		status := cmp.Or(run.Status, execution.TargetRunning)
		if run.Status == "" && op.FinishedAt != nil {
			status = execution.TargetUnknown
		}
		return client.HostScript{
			Host:    run.Host,
			Purpose: run.Purpose,
			Script:  run.Script,
			SHA256:  run.Digest,
			JobID:   run.Job,
			Status:  string(status),
		}
	})
	return rest.OK("host_operation", view), nil
}
