package compute

import (
	"cmp"
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
)

type actionView struct {
	Action    cloud.Action          `json:"action"`
	ServerID  string                `json:"instance_uuid"`
	RequestID string                `json:"request_id"`
	UserID    *string               `json:"user_id"`
	ProjectID *string               `json:"project_id"`
	StartTime string                `json:"start_time"`
	Message   *string               `json:"message"`
	UpdatedAt optional[string]      `json:"updated_at,omitzero"`
	Events    optional[[]eventView] `json:"events,omitzero"`
}

type eventView struct {
	Event      string            `json:"event"`
	StartTime  string            `json:"start_time"`
	FinishTime *string           `json:"finish_time"`
	Result     *string           `json:"result"`
	Traceback  optional[*string] `json:"traceback,omitzero"`
	HostID     optional[string]  `json:"hostId,omitzero"`
	Host       optional[string]  `json:"host,omitzero"`
	Details    optional[*string] `json:"details,omitzero"`
}

func viewAction(r *request, op *operationdb.Operation) actionView {
	view := actionView{
		Action: op.Action, ServerID: op.Subject, RequestID: op.RequestID, UserID: nullable(op.UserID), ProjectID: nullable(op.ProjectID),
		StartTime: rest.Microseconds(op.CreatedAt), UpdatedAt: when(r.version >= 58, rest.Microseconds(*cmp.Or(op.FinishedAt, &op.CreatedAt))),
	}
	if op.Failure != nil {
		view.Message = new("Error")
	}
	return view
}

// viewEvents lists an operation's events, newest first. An undo shows only if it went wrong.
func viewEvents(r *request, server serverdb.Server, op operationdb.Operation, steps []operationdb.Step) []eventView {
	var events []eventView
	described := operation.Of(op.Action)
	for _, name := range described.AdmissionEvents {
		events = append(events, viewEvent(r, server, name, operationdb.Step{StartedAt: op.CreatedAt, FinishedAt: &op.CreatedAt}))
	}
	if op.Kind == operation.EditKind {
		events = append(events, viewEvent(r, server, "api_"+string(op.Action), operationdb.Step{StartedAt: op.CreatedAt, FinishedAt: &op.CreatedAt}))
	}
	continues := ""
	for _, step := range steps {
		if step.Undoing && step.Error == nil {
			continue
		}
		event := viewEvent(r, server, described.Step(step.Name).Event, step)
		if event.Event == continues {
			event.StartTime, events = events[len(events)-1].StartTime, events[:len(events)-1]
		}
		if events, continues = append(events, event), event.Event; step.Error != nil {
			continues = ""
		}
	}
	slices.Reverse(events)
	return list(events)
}

func viewEvent(r *request, server serverdb.Server, name string, step operationdb.Step) eventView {
	admin := r.Caller.Admin()
	event := eventView{Event: name, StartTime: rest.Microseconds(step.StartedAt), FinishTime: nullableTime(step.FinishedAt)}
	var cause *string
	if step.Error != nil {
		event.Result, cause = new("Error"), new(operationdb.Failure{Step: step.Name, Host: step.Host, Cause: step.Error}.For(admin))
	} else if step.FinishedAt != nil {
		event.Result = new("Success")
	}
	event.Traceback = when(admin, cause)
	event.HostID = when(r.version >= 62, hostID(server.ProjectID, step.Host))
	event.Host = when(r.version >= 62 && admin, step.Host)
	event.Details = when(r.version >= 84, cause)
	return event
}

func (a *api) serverWithHistory(r *request) (serverdb.Server, error) {
	if r.version < 21 {
		return a.server(r)
	}
	return servers.GetEvenDeleted(a.db.Read(r.Context()), r.Caller, r.Var("id"))
}

func (a *api) listActions(r *request) (rest.Reply, error) {
	server, serverErr := a.serverWithHistory(r)
	page, pageErr := r.Page() // at any version, since an owner can make the history as long as it likes
	period, periodErr := r.period()
	if err := cmp.Or(serverErr, pageErr, periodErr); err != nil {
		return rest.Reply{}, err
	}
	ops, err := servers.Actions(r.Context(), a.db, server, period, page)
	return listedWith(
		"instanceActions", "links",
		rest.Map(ops, func(op *operationdb.Operation) actionView { return viewAction(r, op) }),
		nextPage(r, page, ops, func(op *operationdb.Operation) string { return op.RequestID }),
	), err
}

func (a *api) showAction(r *request) (rest.Reply, error) {
	server, err := a.serverWithHistory(r)
	if err != nil {
		return rest.Reply{}, err
	}
	op, err := servers.Action(a.db.Read(r.Context()), server, r.Var("request"))
	if err != nil {
		return rest.Reply{}, err
	}
	steps, err := servers.Steps(a.db.Read(r.Context()), op.ID)
	view := viewAction(r, &op)
	view.Events = when(r.version >= 51 || r.Caller.Admin(), viewEvents(r, server, op, steps))
	return rest.OK("instanceAction", view), err
}
