package ferry

import (
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) fenceRoutes() []rest.Route {
	return []rest.Route{
		rest.Get("/hosts/{name}/fences", rest.Admin, a.listFences),
		rest.Post("/hosts/{name}/fences", rest.Admin, a.fenceHost),
		rest.Post("/hosts/{name}/fence-check", rest.Admin, a.checkFenceDevices).ReadOnly(),
	}
}

func viewFence(r *rest.Request, f *fencedb.Fence) client.Fence {
	return client.Fence{
		ID: f.ID, Host: f.Host, State: string(f.State()), AskedBy: f.AskedBy, Reason: f.Reason, Devices: f.Devices,
		Problem: problemFor(r, f.Failure()), CreatedAt: f.CreatedAt, OffAt: f.OffAt, EndedAt: f.EndedAt,
		EndedBy: string(f.EndedBy),
	}
}

func (a *api) listFences(r *rest.Request) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	host, err := hosts.Get(read, r.Var("name"))
	if err != nil {
		return rest.Reply{}, err
	}
	fences, err := db.All[fencedb.Fence](fencedb.Query(read).Where("host = ?", host.Name).Order("id DESC"))
	return rest.OK("fences", rest.Map(fences, func(f *fencedb.Fence) client.Fence { return viewFence(r, f) })), err
}

func (a *api) fenceHost(r *rest.Request) (rest.Reply, error) {
	r.SetAuditSubject(r.Var("name"))
	options, err := rest.Decode[client.FenceOptions](r)
	if err != nil {
		return rest.Reply{}, err
	}
	id, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.FenceHost,
		wire.HostFenceRequest{Caller: r.Caller, Host: r.Var("name"), Reason: options.Reason})
	if err != nil {
		return rest.Reply{}, err
	}
	fence, err := fencedb.Get(a.db.Read(r.Context()), id)
	return rest.OK("fence", viewFence(r, &fence)).WithStatus(http.StatusAccepted), err
}

func (a *api) checkFenceDevices(r *rest.Request) (rest.Reply, error) {
	r.LeaveQueue() // A dead device takes many seconds.
	checks, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.CheckFenceDevices,
		wire.HostFenceRequest{Caller: r.Caller, Host: r.Var("name")})
	view := func(c *wire.DeviceCheck) client.FenceDevice { return client.FenceDevice(*c) }
	return rest.OK("devices", rest.Map(checks, view)), err
}
