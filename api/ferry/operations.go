package ferry

import (
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

func (a *api) showOperation(r *rest.Request) (rest.Reply, error) {
	server, err := servers.GetEvenDeleted(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	if err != nil {
		return rest.Reply{}, err
	}
	op, err := servers.Action(a.db.Read(r.Context()), server, r.Var("request"))
	if err != nil {
		return rest.Reply{}, err
	}
	view, err := a.viewOperation(r, op)
	return rest.OK("operation", view), err
}

func (a *api) viewOperation(r *rest.Request, op operationdb.Operation) (client.Operation, error) {
	steps, err := servers.Steps(a.db.Read(r.Context()), op.ID)
	view := viewWithSteps(r, &op, steps)
	if err != nil || op.Action != cloud.ActionEvacuate {
		return view, err
	}
	recoveries, err := serverdb.Recoveries(a.db.Read(r.Context()), op.Subject)
	view.Recovery = viewRecovery(recoveries[op.ID])
	return view, err
}

func viewWithSteps(r *rest.Request, op *operationdb.Operation, steps []operationdb.Step) client.Operation {
	view := client.Operation{
		RequestID:  op.RequestID,
		ServerID:   op.Subject,
		Action:     string(op.Action),
		UserID:     op.UserID,
		State:      string(op.State),
		StartedAt:  op.CreatedAt,
		FinishedAt: op.FinishedAt,
		Steps:      rest.Map(steps, func(s *operationdb.Step) client.Step { return viewStep(r, s) }),
	}
	if op.Failure != nil {
		view.Failure = op.Failure.For(r.Caller.Admin())
	}
	return view
}

func viewStep(r *rest.Request, s *operationdb.Step) client.Step {
	return client.Step{
		Name: s.Name, Undo: s.Undoing, Host: adminOnly(r, s.Host), BytesDone: s.BytesDone, BytesTotal: s.BytesTotal,
		Waiting: problemFor(r, s.Waiting), Error: problemFor(r, s.Error), StartedAt: s.StartedAt, FinishedAt: s.FinishedAt,
	}
}
