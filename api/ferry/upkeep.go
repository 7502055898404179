package ferry

import (
	"cmp"
	"net/http"
	"slices"

	"gorm.io/gorm"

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
	return rest.OK("plan", client.HostPlan{Hosts: plan.Hosts, Refusal: plan.Refusal, Moves: rest.Map(plan.Trips, func(t *wire.PlannedTrip) client.HostMove {
		phase := cloud.TripPlanned
		if t.Problem != "" {
			phase = cloud.TripBlocked
		}
		return client.HostMove{
			Host: t.Host, ServerID: t.ServerID, Name: t.Name, Source: t.Source, Destination: t.Destination, Restarts: t.Running,
			Phase: string(phase), Problem: t.Problem, Bytes: t.Bytes, OffSeconds: t.Off.Seconds(),
		}
	})}), err
}

func (a *api) steer(wish cloud.UpkeepState) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		var how client.Resumption
		u, err := upkeeps.Get(a.db.Read(r.Context()), r.Var("id"))
		if err == nil && wish == cloud.UpkeepRunning {
			if err = requireRights(r, u.Terms); err == nil && r.ContentLength != 0 {
				how, err = rest.Decode[client.Resumption](r)
			}
		}
		if err == nil {
			_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.SteerUpkeep, wire.Steering{Caller: r.Caller, ID: u.UUID, Wish: wish, StopBy: how.StopBy})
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
		State: string(u.State), Outcome: u.Outcome, CreatedAt: u.CreatedAt, FinishedAt: u.FinishedAt,
	}
}

func (a *api) showUpkeep(r *rest.Request, id string) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	u, err := upkeeps.Get(read, id)
	turns, turnsErr := upkeeps.Turns(read, u.ID)
	type movedTrip struct {
		db.Trip
		MoveUUID      string
		MoveOperation int64
		Figures       db.MoveFigures `gorm:"serializer:json"`
	}
	trips, tripsErr := db.All[movedTrip](read.Table("trips").Where("upkeep_id = ?", u.ID).Order("trips.id").
		Select("trips.*, COALESCE(moves.uuid, '') AS move_uuid, COALESCE(moves.operation_id, 0) AS move_operation, COALESCE(moves.figures, '{}') AS figures").
		Joins("LEFT JOIN operations ON operations.subject = trips.server_id AND operations.request_id = trips.request_id AND operations.kind = 'move'").
		Joins("LEFT JOIN moves ON moves.server_id = trips.server_id AND moves.operation_id = operations.id"))
	if err := cmp.Or(err, turnsErr, tripsErr); err != nil {
		return rest.Reply{}, err
	}
	view, position := viewUpkeep(&u), map[string]int{}
	view.Hosts = rest.Map(turns, func(t *db.Turn) client.HostTurn {
		position[t.Host] = t.Position
		return client.HostTurn{Host: t.Host, Phase: string(t.Phase), Waiting: t.Waiting, Problem: t.Problem}
	})
	view.Moves = rest.Map(trips, func(t *movedTrip) client.HostMove {
		move := client.HostMove{
			Host: t.Host, ServerID: t.ServerID, Name: t.Name, Source: t.Source, Destination: t.Destination, Restarts: t.Running,
			Phase: string(t.Phase), Problem: t.Problem, MoveID: t.MoveUUID, Bytes: t.Figures.BytesSent, OffSeconds: t.Figures.Off.Seconds(),
		}
		if t.Phase == cloud.TripMoving && err == nil {
			move.Step, err = openStep(r, read, t.MoveOperation)
		}
		return move
	})
	slices.SortStableFunc(view.Moves, func(a, b client.HostMove) int { return position[a.Host] - position[b.Host] })
	return rest.OK("host_operation", view), err
}

func openStep(r *rest.Request, read *gorm.DB, operationID int64) (*client.Step, error) {
	step, err := db.One[db.Step](read.Where("operation_id = ? AND finished_at IS NULL", operationID), nil)
	if step.ID == 0 {
		return nil, err
	}
	return new(viewStep(r, &step)), nil
}
