package compute

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// decodeAction reads a body whose one key names the action. Its value is often null.
func decodeAction(r *request) (name string, args json.RawMessage, err error) {
	body, err := rest.Decode[map[string]json.RawMessage](r.Request)
	if err != nil {
		return "", nil, err
	}
	if len(body) != 1 {
		return "", nil, fault.New(fault.Invalid, "Malformed request body: it must name exactly one action.")
	}
	name = slices.Collect(maps.Keys(body))[0]
	return name, body[name], nil
}

func noSuchAction(name, known string) error {
	return fault.New(fault.Invalid, "There is no such action: %s. Ferry supports %s.", name, known)
}

func (r *request) aboutServer() wire.ServerRequest {
	return wire.ServerRequest{Caller: r.Caller, ServerID: r.Var("id")}
}

// callConductor passes a request to a conductor, and returns once that has stored it or refused it.
func callConductor[Message any](a *api, r *request, method wire.Method[Message, wire.None], message Message) error {
	_, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, method, message)
	return err
}

const consoleAction = "os-getConsoleOutput"

func readsConsole(r *rest.Request) bool {
	name, _, _ := decodeAction(&request{Request: r})
	return name == consoleAction
}

var (
	plainActions = map[string]wire.Method[wire.ServerRequest, wire.None]{
		"os-start": wire.StartServer, "os-stop": wire.StopServer, "revertResize": wire.RevertResize, "forceDelete": wire.DeleteServer,
	}
)

func (a *api) actOnServer(r *request) (rest.Reply, error) {
	name, args, err := decodeAction(r)
	if err != nil {
		return rest.Reply{}, err
	}
	accepted := rest.Empty(http.StatusAccepted)
	if method, plain := plainActions[name]; plain {
		return accepted, callConductor(a, r, method, r.aboutServer())
	}
	if op := operation.Of(cloud.Action(name)); op.Simple != nil {
		return accepted, callConductor(a, r, wire.RunSimpleOperation, wire.SimpleRequest{ServerRequest: r.aboutServer(), Action: op.Action})
	}
	if feature, lacks := unsupportedActions[name]; lacks {
		return a.notSupported(feature)(r)
	}
	switch name {
	case "reboot":
		return accepted, a.reboot(r, args)
	case "resize":
		return accepted, a.resize(r, args)
	case "migrate":
		return accepted, a.migrate(r, args)
	case "evacuate":
		return a.evacuate(r, args)
	case "confirmResize":
		return rest.Empty(http.StatusNoContent), callConductor(a, r, wire.ConfirmResize, r.aboutServer())
	case "lock":
		return accepted, a.lock(r, args)
	case "unlock":
		return accepted, callConductor(a, r, wire.LockServer, wire.LockRequest{ServerRequest: r.aboutServer()})
	case "os-resetState":
		return accepted, a.resetState(r, args)
	case "restore":
		server, err := a.server(r)
		return accepted, cmp.Or(err, error(fault.New(fault.Conflict, "Cannot 'restore' instance %s: it is not deleted, and in Ferry a delete is final.", server.ID)))
	case consoleAction:
		return a.consoleOutput(r, args)
	}
	var simple string
	for _, op := range operation.SimpleOperations {
		simple += string(op.Action) + ", "
	}
	return rest.Reply{}, noSuchAction(name, "os-start, os-stop, reboot, "+simple+"lock, unlock, "+
		"resize, migrate, confirmResize, revertResize, evacuate, os-resetState, forceDelete and "+consoleAction)
}

func (a *api) reboot(r *request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		Type string `json:"type" is:"required" enum:"SOFT HARD Soft Hard soft hard"`
	}]("reboot", encoded)
	if err != nil {
		return err
	}
	return callConductor(a, r, wire.RebootServer, wire.RebootRequest{ServerRequest: r.aboutServer(), Hard: strings.EqualFold(args.Type, "hard")})
}

func (a *api) lock(r *request, encoded json.RawMessage) error {
	args, err := rest.ParseAt[struct {
		Reason *string `json:"locked_reason" from:"73" is:"min=1"`
	}](r.version, "lock", encoded)
	if err != nil {
		return err
	}
	return callConductor(a, r, wire.LockServer, wire.LockRequest{ServerRequest: r.aboutServer(), Lock: true, Reason: args.Reason})
}

func (a *api) resetState(r *request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		State string `json:"state" is:"required" enum:"active error"`
	}]("os-resetState", encoded)
	if err := cmp.Or(r.Require(rest.Admin), err); err != nil {
		return err
	}
	return callConductor(a, r, wire.ResetState, wire.StateReset{ServerRequest: r.aboutServer(), Failed: args.State == "error"})
}

func (a *api) resize(r *request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		FlavorRef  rest.Text `json:"flavorRef" is:"required,min=1"`
		DiskConfig string    `json:"OS-DCF:diskConfig" enum:"AUTO MANUAL"`
	}]("resize", encoded)
	flavor := idOf(string(args.FlavorRef))
	if err := cmp.Or(err, required("flavorRef", flavor)); err != nil {
		return err
	}
	return callConductor(a, r, wire.MoveServer, wire.MoveRequest{ServerRequest: r.aboutServer(), FlavorID: flavor, DiskConfig: args.DiskConfig})
}

// migrate refuses a host below 2.56, where Nova would ignore it and move the server somewhere else.
func (a *api) migrate(r *request, encoded json.RawMessage) error {
	args, err := rest.ParseAt[struct {
		Host *string `json:"host" from:"56" is:"min=1"`
	}](r.version, "migrate", encoded)
	if err := cmp.Or(r.Require(rest.Admin), err); err != nil {
		return err
	}
	return callConductor(a, r, wire.MoveServer, wire.MoveRequest{ServerRequest: r.aboutServer(), Host: *cmp.Or(args.Host, new(""))})
}

// evacuate always keeps the disks. Old clients send onSharedStorage as false unasked, so that is no consent to lose them.
func (a *api) evacuate(r *request, encoded json.RawMessage) (rest.Reply, error) {
	args, err := rest.ParseAt[struct {
		Host      string     `json:"host"`
		Shared    *rest.Bool `json:"onSharedStorage"`
		AdminPass string     `json:"adminPass"`
		Force     rest.Bool  `json:"force" from:"29" before:"68"`
	}](r.version, "evacuate", encoded)
	if err == nil && bool(args.Force) && args.Host == "" {
		err = rest.Invalid("force", "it needs a host")
	}
	if err := cmp.Or(r.Require(rest.Admin), err); err != nil {
		return rest.Reply{}, err
	}
	err = callConductor(a, r, wire.EvacuateServer, wire.EvacuationRequest{ServerRequest: r.aboutServer(), Host: args.Host, AdminPass: args.AdminPass})
	if bool(args.Force) && fault.Is(err, fault.NoHost) {
		err = fault.New(fault.NoHost, "%v. Ferry does not let force put a server on a host that the scheduler refuses.", err)
	}
	if r.version < 14 && args.AdminPass != "" {
		return rest.OK("adminPass", args.AdminPass), err
	}
	return rest.Empty(http.StatusOK), err
}

func (a *api) consoleOutput(r *request, encoded json.RawMessage) (rest.Reply, error) {
	args, err := rest.Parse[struct {
		Length *rest.Int `json:"length" is:"min=-1"`
	}](consoleAction, encoded)
	if err != nil {
		return rest.Reply{}, err
	}
	lines := int(*cmp.Or(args.Length, new(rest.Int(-1))))
	server, err := a.server(r)
	if err != nil {
		return rest.Reply{}, err
	}
	if server.VMState == cloud.Building || server.Host == "" {
		return rest.Reply{}, fault.New(fault.Conflict, "Instance %s is not ready: its status is %s.", server.ID, server.Status())
	}
	if host, err := hosts.Get(a.db.Read(r.Context()), server.Host); err != nil {
		return rest.Reply{}, err
	} else if !host.Up() {
		return rest.Reply{}, fault.New(fault.Conflict, "The console log of instance %s is on its host, which is down.", server.ID)
	}
	console, err := rpc.Call(r.Context(), a.node, wire.AgentQueue(server.Host), wire.ConsoleLog, wire.GuestQuery{ServerID: server.ID})
	if lines >= 0 {
		all := strings.Split(strings.TrimSuffix(console.Output, "\n"), "\n")
		console.Output = strings.Join(all[max(len(all)-lines, 0):], "\n")
	}
	return rest.OK("output", console.Output), err
}
