package ferry

import (
	"net/http"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// guestRoutes are the routes that adopt existing libvirt domains, evacuate a server and reach its console.
func (a *api) guestRoutes() []rest.Route {
	return append([]rest.Route{
		rest.Post("/hosts/{name}/adoptions", rest.Admin, a.adopt),
		rest.Post("/servers/{id}/evacuation", rest.Admin, a.evacuate),
		rest.Post("/servers/{id}/console", rest.Member, a.openConsole),
		// What is typed may be a password, so only the opening is audited.
		rest.Post("/servers/{id}/console/{session}", rest.Member, a.useConsole).ReadOnly(),
	}, a.standbyRoutes()...)
}

func (a *api) adopt(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[client.AdoptionOptions](r)
	if err == nil && body.All == (len(body.Domains) > 0) {
		err = rest.Invalid("domains", "give either domains or all")
	}
	if err != nil {
		return rest.Reply{}, err
	}
	adoptions, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.AdoptDomains,
		wire.AdoptionRequest{Caller: r.Caller, Host: r.Var("name"), Domains: body.Domains, DryRun: body.DryRun})
	return rest.OK("adoptions",
		rest.Map(adoptions, func(a *wire.Adoption) client.Adoption { return client.Adoption(*a) })), err
}

func (a *api) evacuate(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[client.EvacuationOptions](r)
	if err == nil {
		_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.EvacuateServer, wire.EvacuationRequest{
			ServerRequest: wire.ServerRequest{Caller: r.Caller, ServerID: r.Var("id")},
			Host:          body.Host,
			LoseDisks:     body.LoseDisks,
			AcceptLag:     body.AcceptLag,
			LeaveVolumes:  body.LeaveVolumes,
		})
	}
	return rest.Empty(http.StatusAccepted), err
}

func viewRecovery(r *serverdb.Recovery) *client.Recovery {
	if r == nil {
		return nil
	}
	return &client.Recovery{At: r.At, LagSeconds: r.Lag().Seconds(), LostSnapshots: r.LostSnapshots}
}

func (a *api) openConsole(r *rest.Request) (rest.Reply, error) {
	session := uuid.NewString()
	_, err := a.callConsole(r, wire.ConsoleRequest{Session: session, Open: true})
	return rest.OK("session", session).WithStatus(http.StatusCreated), err
}

func (a *api) useConsole(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[client.ConsoleExchange](r)
	if err != nil {
		return rest.Reply{}, err
	}
	output, err := a.callConsole(r, wire.ConsoleRequest{
		Session: r.Var("session"), Input: body.Input, Typed: body.Typed, Seen: body.Seen,
	})
	return rest.OK("console", client.ConsoleOutput(output)), err
}

// callConsole passes a console request to the server's agent. It checks the caller's rights on every call, so
// locking the server or losing a role ends an open session.
func (a *api) callConsole(r *rest.Request, request wire.ConsoleRequest) (none wire.ConsoleOutput, err error) {
	server, err := servers.Get(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	switch {
	case err != nil:
		return none, err
	case server.LockedBy != "" && !r.Caller.Admin():
		return none, fault.New(fault.Conflict, "Instance %s is locked.", server.ID)
	case request.Open && !server.Running:
		return none, fault.New(fault.Conflict, "Instance %s is not running: its status is %s.", server.ID, server.Status())
	case server.Host == "":
		return none, fault.New(fault.Conflict, "Instance %s has no guest.", server.ID)
	}
	request.ServerID = server.ID
	// The agent waits for the guest's output, so let the user's other requests go ahead.
	r.LeaveQueue()
	return rpc.Call(r.Context(), a.node, wire.AgentQueue(server.Host), wire.UseConsole, request)
}
