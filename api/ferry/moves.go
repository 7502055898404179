package ferry

import (
	"cmp"
	"net/http"

	"github.com/ferry/ferry/api/progress"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) viewMoves(r *rest.Request, moves []serverdb.Move) ([]client.Move, error) {
	names, err := servers.Names(a.db.Read(r.Context()),
		rest.Map(moves, func(m *serverdb.Move) string { return m.ServerID }))
	return rest.Map(moves, func(m *serverdb.Move) client.Move {
		view := client.Move{
			ID: m.UUID, ServerID: m.ServerID, ServerName: names[m.ServerID], Kind: string(m.Kind), Status: string(m.Status),
			Source: adminOnly(r, m.Source), Destination: adminOnly(r, m.Destination),
			OldFlavor: m.OldFlavor.Name, NewFlavor: m.NewFlavor.Name, CreatedAt: m.CreatedAt, WasRunning: m.WasRunning,
			BytesSent: m.Figures.BytesSent, BytesSentOff: m.Figures.BytesSentOff,
			ShutdownSeconds: m.Figures.Shutdown.Seconds(), OffSeconds: m.Figures.Off.Seconds(), ForcedOff: m.Figures.Forced,
			KeptWrites: m.Figures.KeptWrites, BytesReturned: m.Figures.BytesReturned, Resize: viewResize(m),
			Recovery:    viewRecovery(m.Figures.Recovery),
			FromStandby: m.Figures.Standby.Used, WhyWhole: m.Figures.Standby.WhyWhole,
		}
		problem := "the destination could not start the guest again"
		if m.Kind == cloud.LiveMigration || m.IsLiveResize() && m.Source != m.Destination {
			view.ForcedOff, problem = false, "the guest could not be resumed"
			view.Live = &client.LiveMove{
				PauseSeconds: m.Figures.Pause.Seconds(), ThrottlePercent: m.Figures.ThrottlePercent, Forced: m.Figures.Forced,
				InDoubt: m.Figures.InDoubt && m.SendsMemory(), Restarted: m.Figures.Restarted,
				WholeMemory: m.Figures.WholeMemory,
			}
		}
		if m.Figures.Problem != "" {
			view.Problem = cmp.Or(adminOnly(r, m.Figures.Problem), problem)
		}
		return view
	}), err
}

func (a *api) listMoves(r *rest.Request) (rest.Reply, error) {
	page, err := r.Page()
	if r.Query.Has("host") {
		err = cmp.Or(r.Require(rest.Admin), err)
	}
	if err := cmp.Or(err, r.OnlyQuery("server", "status", "host", "limit", "marker"), r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	moves, err := servers.Moves(r.Context(), a.db, r.Caller, servers.MoveFilter{
		Like: serverdb.Move{ServerID: r.Query.Get("server"), Status: cloud.MoveStatus(r.Query.Get("status"))},
		Host: r.Query.Get("host"),
		Page: page,
	})
	if err != nil {
		return rest.Reply{}, err
	}
	views, err := a.viewMoves(r, moves)
	return rest.OK("moves", views), err
}

func (a *api) showMove(r *rest.Request) (rest.Reply, error) {
	move, err := servers.GetMove(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	if err != nil {
		return rest.Reply{}, err
	}
	views, viewErr := a.viewMoves(r, []serverdb.Move{move})
	ops, err := servers.MoveOperations(a.db.Read(r.Context()), move)
	if err := cmp.Or(viewErr, err); err != nil {
		return rest.Reply{}, err
	}
	view := views[0]
	if sending := progress.OfMigration(r.Context(), a.node, move); sending.PauseBudget > 0 && view.Live != nil {
		view.Live.Pass, view.Live.ThrottlePercent = sending.Pass, sending.ThrottlePercent
		view.Live.PauseBudgetSeconds = sending.PauseBudget.Seconds()
	}
	for _, op := range ops {
		operation, err := a.viewOperation(r, op)
		if err == nil && r.Caller.Admin() {
			operation.UserName, err = a.userName(r, op.UserID)
		}
		if err != nil {
			return rest.Reply{}, err
		}
		view.Operations = append(view.Operations, operation)
	}
	return rest.OK("move", view), nil
}

// userName returns "" if a timer started the operation, or if the user was deleted or is kept in Keystone.
func (a *api) userName(r *rest.Request, id string) (string, error) {
	user, err := db.One[accountdb.User](a.db.Read(r.Context()).Select("name").Where("id = ?", id), nil)
	return user.Name, err
}

func (a *api) cancelMove(r *rest.Request) (rest.Reply, error) {
	_, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue,
		wire.CancelMove, wire.CancelRequest{Caller: r.Caller, MoveID: r.Var("id")})
	return rest.Empty(http.StatusAccepted), err
}

func (a *api) forceMove(r *rest.Request) (rest.Reply, error) {
	_, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue,
		wire.ForceMigration, wire.CancelRequest{Caller: r.Caller, MoveID: r.Var("id")})
	return rest.Empty(http.StatusAccepted), err
}

func decodeMove(r *rest.Request) (wire.MoveRequest, error) {
	options, err := rest.Decode[client.MoveOptions](r)
	if err == nil && (options.FlavorID == "" || options.Host != "") {
		err = r.Require(rest.Admin)
	}
	return wire.MoveRequest{
		ServerRequest: serverRequest(r),
		FlavorID:      options.FlavorID, Host: options.Host, NoForce: options.NoForce, Live: options.Live,
		GrowFilesystem: options.GrowFilesystem,
	}, err
}

func (a *api) startMove(r *rest.Request) (rest.Reply, error) {
	request, err := decodeMove(r)
	if err == nil {
		start, _ := request.Methods()
		_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, start, request)
	}
	return rest.Empty(http.StatusAccepted), err
}

func (a *api) planMove(r *rest.Request) (rest.Reply, error) {
	request, err := decodeMove(r)
	if err != nil {
		return rest.Reply{}, err
	}
	_, dryRun := request.Methods()
	plan, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, dryRun, request)
	var live *client.LivePlan
	if e := plan.Live; e != nil {
		live = &client.LivePlan{
			Seconds:             e.Duration.Seconds(),
			PauseSeconds:        e.Pause.Seconds(),
			Throttled:           e.Throttled,
			WholeMemory:         e.WholeMemory,
			DirtyBytesPerSecond: int64(e.DirtyRate),
			LinkBytesPerSecond:  int64(e.LinkRate),
		}
	}
	return rest.OK("plan", client.MovePlan{
		Source:      adminOnly(r, plan.Source),
		Destination: adminOnly(r, plan.Destination),
		SameHost:    plan.Source == plan.Destination,
		Bytes:       plan.Bytes,
		OffSeconds:  plan.Off.Seconds(),
		Live:        live,
		Resize:      (*client.ResizePlan)(plan.Resize),
		Explanation: viewExplanation(r, plan.Explanation),
	}), err
}
