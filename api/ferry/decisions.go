package ferry

import (
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func viewResize(m *serverdb.Move) *client.ResizeOutcome {
	f := m.Figures.Resize
	if f == (serverdb.ResizeFigures{}) {
		return nil
	}
	return &client.ResizeOutcome{
		ResizePlan: client.ResizePlan{Live: f.Live, WhyCold: f.WhyCold},
		VCPUs:      f.Has.VCPUs, RAMMiB: f.Has.RAMMiB, Online: f.Online, Restarted: f.Restarted, Problem: f.Problem,
		DiskGrows: f.Live && (m.NewFlavor.LocalRootGiB() > m.OldFlavor.LocalRootGiB() ||
			m.NewFlavor.EphemeralGiB > m.OldFlavor.EphemeralGiB),
		GrowFilesystem: f.GrowFilesystem,
	}
}

func serverRequest(r *rest.Request) wire.ServerRequest {
	return wire.ServerRequest{Caller: r.Caller, ServerID: r.Var("id")}
}

func (a *api) confirm(r *rest.Request) (rest.Reply, error) {
	options, err := rest.Decode[client.ConfirmOptions](r)
	if err == nil {
		_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.ConfirmWithOptions,
			wire.DecisionRequest{ServerRequest: serverRequest(r), Restart: options.Restart})
	}
	return rest.Empty(http.StatusAccepted), err
}

func (a *api) revert(r *rest.Request) (rest.Reply, error) {
	options, err := rest.Decode[client.RevertOptions](r)
	if err == nil {
		_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.RevertWithOptions, wire.DecisionRequest{
			ServerRequest: serverRequest(r), Restart: options.Restart, KeepWrites: options.KeepWrites,
			RollBackVolumes: options.RollBackVolumes,
		})
	}
	return rest.Empty(http.StatusAccepted), err
}

func (a *api) planRevert(r *rest.Request) (rest.Reply, error) {
	plan, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.PlanRevert, serverRequest(r))
	return rest.OK("plan", client.RevertPlan{
		KeepsWrites: plan.KeepsWrites, KeepsVolumes: plan.KeepsVolumes, BytesWritten: plan.Written,
	}), err
}
