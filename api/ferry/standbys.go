package ferry

import (
	"cmp"
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/catalog/standbys"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) standbyRoutes() []rest.Route {
	return []rest.Route{
		rest.Get("/servers/{id}/standby", rest.Reader, a.showStandby),
		rest.Post("/servers/{id}/standby/verify", rest.Member, a.askConductor(wire.CompareStandby)),
		rest.Post("/servers/{id}/protect", rest.Member, a.protect),
		rest.Post("/servers/{id}/unprotect", rest.Member, a.askConductor(wire.UnprotectServer)),
	}
}

func (a *api) showStandby(r *rest.Request) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	server, err := servers.Get(read, r.Caller, r.Var("id"))
	if err := cmp.Or(err, r.OnlyQuery()); err != nil {
		return rest.Reply{}, err
	}
	status, err := standbys.Of(read, server.ID)
	row := &status.Standby
	view := client.Standby{
		State: string(status.State()), Host: adminOnly(r, row.Host), Problem: problemFor(r, status.Problem()),
		BytesDone: row.BytesDone, BytesTotal: row.BytesTotal, BytesSent: row.BytesSent,
		Resync: row.Resync, ResyncAt: row.ResyncAt,
	}
	if status.State() == standbys.Whole {
		view.Instant, view.LagSeconds = row.Instant, status.Lag().Seconds()
	}
	if c := status.Protection.Comparison; c != nil {
		view.Verification = &client.StandbyVerification{
			Instant: c.At, BytesCompared: c.Compared, BytesRepaired: c.Repaired, BadSnapshots: c.BadSnapshots,
		}
	}
	return rest.OK("standby", view), err
}

func (a *api) protect(r *rest.Request) (rest.Reply, error) {
	options, err := rest.Decode[client.ProtectOptions](r)
	if err == nil && options.Host != "" {
		err = cmp.Or(r.Require(rest.Admin), cloud.CheckText("host", options.Host, cloud.MaxNameLength))
	}
	if err == nil {
		_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.ProtectServer,
			wire.ProtectRequest{ServerRequest: serverRequest(r), Host: options.Host})
	}
	return rest.Empty(http.StatusAccepted), err
}

func (a *api) askConductor(method wire.Method[wire.ServerRequest, wire.None]) func(*rest.Request) (rest.Reply, error) {
	return func(r *rest.Request) (rest.Reply, error) {
		_, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, method, serverRequest(r))
		return rest.Empty(http.StatusAccepted), err
	}
}
