package serverapi

import (
	"cmp"
	"slices"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
)

type actionView struct {
	Action    cloud.Action               `json:"action"`
	ServerID  string                     `json:"instance_uuid"`
	RequestID string                     `json:"request_id"`
	UserID    *string                    `json:"user_id"`
	ProjectID *string                    `json:"project_id"`
	StartTime string                     `json:"start_time"`
	Message   *string                    `json:"message"`
	UpdatedAt nova.Optional[string]      `json:"updated_at,omitzero"`
	Events    nova.Optional[[]eventView] `json:"events,omitzero"`
}

type eventView struct {
	Event      string                 `json:"event"`
	StartTime  string                 `json:"start_time"`
	FinishTime *string                `json:"finish_time"`
	Result     *string                `json:"result"`
	Traceback  nova.Optional[*string] `json:"traceback,omitzero"`
	HostID     nova.Optional[string]  `json:"hostId,omitzero"`
	Host       nova.Optional[string]  `json:"host,omitzero"`
	Details    nova.Optional[*string] `json:"details,omitzero"`
}

func viewAction(r *nova.Request, op *operationdb.Operation) actionView {
	view := actionView{
		Action:    op.Action,
		ServerID:  op.Subject,
		RequestID: op.RequestID,
		UserID:    nova.Nullable(op.UserID),
		ProjectID: nova.Nullable(op.ProjectID),
		StartTime: rest.Microseconds(op.CreatedAt),
		UpdatedAt: nova.When(r.Version >= 58, rest.Microseconds(*cmp.Or(op.FinishedAt, &op.CreatedAt))),
	}
	if op.Failure != nil {
		view.Message = new("Error")
	}
	return view
}

// viewEvents lists an operation's events, newest first. An undo shows only if it went wrong.
func viewEvents(
	r *nova.Request, server serverdb.Server, op operationdb.Operation, steps []operationdb.Step,
) []eventView {
	var events []eventView
	definition := operation.Of(op.Action)
	for _, name := range definition.AdmissionEvents {
		events = append(events,
			viewEvent(r, server, name, operationdb.Step{StartedAt: op.CreatedAt, FinishedAt: &op.CreatedAt}))
	}
	if op.Kind == operation.EditKind {
		events = append(events,
			viewEvent(r, server, "api_"+string(op.Action),
				operationdb.Step{StartedAt: op.CreatedAt, FinishedAt: &op.CreatedAt}))
	}
	// Consecutive steps with the same event name are shown as one event, unless the earlier one failed.
	mergeable := ""
	for _, step := range steps {
		if step.Undoing && step.Error == nil {
			continue
		}
		event := viewEvent(r, server, definition.Step(step.Name).Event, step)
		if event.Event == mergeable {
			event.StartTime, events = events[len(events)-1].StartTime, events[:len(events)-1]
		}
		events, mergeable = append(events, event), event.Event
		if step.Error != nil {
			mergeable = ""
		}
	}
	slices.Reverse(events)
	return nova.List(events)
}

func viewEvent(r *nova.Request, server serverdb.Server, name string, step operationdb.Step) eventView {
	admin := r.Caller.Admin()
	event := eventView{
		Event: name, StartTime: rest.Microseconds(step.StartedAt), FinishTime: nova.NullableTime(step.FinishedAt),
	}
	var cause *string
	if step.Error != nil {
		failure := operationdb.Failure{Step: step.Name, Host: step.Host, Cause: step.Error}
		event.Result, cause = new("Error"), new(failure.For(admin))
	} else if step.FinishedAt != nil {
		event.Result = new("Success")
	}
	event.Traceback = nova.When(admin, cause)
	event.HostID = nova.When(r.Version >= 62, hostID(server.ProjectID, step.Host))
	event.Host = nova.When(r.Version >= 62 && admin, step.Host)
	event.Details = nova.When(r.Version >= 84, cause)
	return event
}

func (a *api) serverWithHistory(r *nova.Request) (serverdb.Server, error) {
	if r.Version < 21 {
		return a.server(r)
	}
	return servers.GetEvenDeleted(a.DB.Read(r.Context()), r.Caller, r.Var("id"))
}

func (a *api) listActions(r *nova.Request) (rest.Reply, error) {
	server, serverErr := a.serverWithHistory(r)
	// The list is paged at every microversion, because an owner can make the history arbitrarily long.
	page, pageErr := r.Page()
	period, periodErr := period(r)
	if err := cmp.Or(serverErr, pageErr, periodErr); err != nil {
		return rest.Reply{}, err
	}
	ops, err := servers.Actions(r.Context(), a.DB, server, period, page)
	return nova.ListReplyWithLinksKey(
		"instanceActions", "links",
		rest.Map(ops, func(op *operationdb.Operation) actionView { return viewAction(r, op) }),
		nova.NextPage(r, page, ops, func(op *operationdb.Operation) string { return op.RequestID }),
	), err
}

func (a *api) showAction(r *nova.Request) (rest.Reply, error) {
	server, err := a.serverWithHistory(r)
	if err != nil {
		return rest.Reply{}, err
	}
	op, err := servers.Action(a.DB.Read(r.Context()), server, r.Var("request"))
	if err != nil {
		return rest.Reply{}, err
	}
	steps, err := servers.Steps(a.DB.Read(r.Context()), op.ID)
	view := viewAction(r, &op)
	events := viewEvents(r, server, op, steps)
	if err == nil && op.Action == cloud.ActionEvacuate && r.Version >= 84 {
		err = a.addRecovery(r, op, events)
	}
	view.Events = nova.When(r.Version >= 51 || r.Caller.Admin(), events)
	return rest.OK("instanceAction", view), err
}

// addRecovery puts what an evacuation from a standby has lost in the details of the event that started the guest.
func (a *api) addRecovery(r *nova.Request, op operationdb.Operation, events []eventView) error {
	recoveries, err := serverdb.Recoveries(a.DB.Read(r.Context()), op.Subject)
	start := operation.Evacuate.Step(operation.StepRebuild).Event
	for i := range events {
		if recovery := recoveries[op.ID]; recovery != nil && events[i].Event == start {
			events[i].Details = nova.When(true, new(recovery.String()))
		}
	}
	return err
}
