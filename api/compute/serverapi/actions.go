package serverapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/ferry/ferry/api/compute/networkapi"
	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func serverRequest(r *nova.Request) wire.ServerRequest {
	return wire.ServerRequest{Caller: r.Caller, ServerID: r.Var("id")}
}

const consoleAction = "os-getConsoleOutput"

// ReadsConsole reports whether a server action only reads the console log, and so changes nothing.
func ReadsConsole(r *rest.Request) bool {
	name, _, _ := nova.DecodeAction(&nova.Request{Request: r})
	return name == consoleAction
}

var (
	plainActions = map[string]wire.Method[wire.ServerRequest, wire.None]{
		"os-start":     wire.StartServer,
		"os-stop":      wire.StopServer,
		"revertResize": wire.RevertResize,
		"forceDelete":  wire.DeleteServer,
		"unrescue":     wire.UnrescueServer,
		"shelve":       wire.ShelveServer,
	}
)

func (a *api) actOnServer(r *nova.Request) (rest.Reply, error) {
	name, args, err := nova.DecodeAction(r)
	if err != nil {
		return rest.Reply{}, err
	}
	accepted := rest.Empty(http.StatusAccepted)
	if method, plain := plainActions[name]; plain {
		return accepted, nova.CallConductor(a.Base, r, method, serverRequest(r))
	}
	if op := operation.Of(cloud.Action(name)); op.Simple != nil {
		return accepted, nova.CallConductor(a.Base, r, wire.RunSimpleOperation,
			wire.SimpleRequest{ServerRequest: serverRequest(r), Action: op.Action})
	}
	if act, ok := networkapi.Actions[name]; ok {
		return accepted, act(a.Base, r, args)
	}
	if feature, ok := unsupportedActions[name]; ok {
		return a.notSupported(feature)(r)
	}
	switch name {
	case "reboot":
		return accepted, a.reboot(r, args)
	case "resize":
		return accepted, a.resize(r, args)
	case "migrate":
		return accepted, a.migrate(r, args)
	case liveAction:
		return accepted, a.migrateLive(r, args)
	case "evacuate":
		return a.evacuate(r, args)
	case "confirmResize":
		return rest.Empty(http.StatusNoContent), nova.CallConductor(a.Base, r, wire.ConfirmResize, serverRequest(r))
	case "createImage", "createBackup":
		return a.saveImage(r, name, args)
	case "rebuild":
		return a.rebuild(r, args)
	case "rescue":
		return a.rescue(r, args)
	case "shelveOffload":
		if err := r.Require(rest.Admin); err != nil {
			return rest.Reply{}, err
		}
		return accepted, nova.CallConductor(a.Base, r, wire.OffloadServer, serverRequest(r))
	case "unshelve":
		return accepted, a.unshelve(r, args)
	case "lock":
		return accepted, a.lock(r, args)
	case "unlock":
		return accepted, nova.CallConductor(a.Base, r, wire.LockServer, wire.LockRequest{ServerRequest: serverRequest(r)})
	case "os-resetState":
		return accepted, a.resetState(r, args)
	case "restore":
		server, err := a.server(r)
		return accepted, cmp.Or(err,
			error(fault.New(fault.Conflict,
				"Cannot 'restore' instance %s: it is not deleted, and in Ferry a delete is final.", server.ID)))
	case consoleAction:
		return a.consoleOutput(r, args)
	}
	var simple string
	for _, op := range operation.SimpleOperations {
		simple += string(op.Action) + ", "
	}
	return rest.Reply{}, nova.NoSuchAction(name, "os-start, os-stop, reboot, "+simple+"lock, unlock, "+
		"resize, migrate, os-migrateLive, confirmResize, revertResize, evacuate, os-resetState, createImage, createBackup, "+
		"rebuild, rescue, unrescue, shelve, shelveOffload, unshelve, addSecurityGroup, removeSecurityGroup, "+
		"addFloatingIp, removeFloatingIp, forceDelete and "+consoleAction)
}

func (a *api) reboot(r *nova.Request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		Type string `json:"type" is:"required" enum:"SOFT HARD Soft Hard soft hard"`
	}]("reboot", encoded)
	if err != nil {
		return err
	}
	return nova.CallConductor(a.Base, r, wire.RebootServer, wire.RebootRequest{
		ServerRequest: serverRequest(r), Hard: strings.EqualFold(args.Type, "hard"),
	})
}

func (a *api) lock(r *nova.Request, encoded json.RawMessage) error {
	args, err := rest.ParseAt[struct {
		Reason *string `json:"locked_reason" from:"73" is:"min=1"`
	}](r.Version, "lock", encoded)
	if err != nil {
		return err
	}
	return nova.CallConductor(a.Base, r, wire.LockServer, wire.LockRequest{
		ServerRequest: serverRequest(r), Lock: true, Reason: args.Reason,
	})
}

func (a *api) resetState(r *nova.Request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		State string `json:"state" is:"required" enum:"active error"`
	}]("os-resetState", encoded)
	if err := cmp.Or(r.Require(rest.Admin), err); err != nil {
		return err
	}
	return nova.CallConductor(a.Base, r, wire.ResetState, wire.StateReset{
		ServerRequest: serverRequest(r), Failed: args.State == "error",
	})
}

func (a *api) resize(r *nova.Request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		FlavorRef  rest.Text `json:"flavorRef" is:"required,min=1"`
		DiskConfig string    `json:"OS-DCF:diskConfig" enum:"AUTO MANUAL"`
	}]("resize", encoded)
	flavor := nova.IDOf(string(args.FlavorRef))
	if err := cmp.Or(err, nova.Required("flavorRef", flavor)); err != nil {
		return err
	}
	return nova.CallConductor(a.Base, r, wire.MoveServer, wire.MoveRequest{
		ServerRequest: serverRequest(r), FlavorID: flavor, DiskConfig: args.DiskConfig,
	})
}

// migrate refuses a host below 2.56. Nova ignores it there, and may move the server to some other host.
func (a *api) migrate(r *nova.Request, encoded json.RawMessage) error {
	args, err := rest.ParseAt[struct {
		Host *string `json:"host" from:"56" is:"min=1"`
	}](r.Version, "migrate", encoded)
	if err := cmp.Or(r.Require(rest.Admin), err); err != nil {
		return err
	}
	return nova.CallConductor(a.Base, r, wire.MoveServer, wire.MoveRequest{
		ServerRequest: serverRequest(r), Host: *cmp.Or(args.Host, new("")),
	})
}

// evacuate always keeps the disks. Old clients send onSharedStorage=false by default, so that value cannot be
// taken as consent to lose them.
func (a *api) evacuate(r *nova.Request, encoded json.RawMessage) (rest.Reply, error) {
	args, err := rest.ParseAt[struct {
		Host      string     `json:"host"`
		Shared    *rest.Bool `json:"onSharedStorage"`
		AdminPass string     `json:"adminPass"`
		Force     rest.Bool  `json:"force" from:"29" before:"68"`
	}](r.Version, "evacuate", encoded)
	if err == nil && bool(args.Force) && args.Host == "" {
		err = rest.Invalid("force", "it needs a host")
	}
	if err := cmp.Or(r.Require(rest.Admin), err); err != nil {
		return rest.Reply{}, err
	}
	err = nova.CallConductor(a.Base, r, wire.EvacuateServer, wire.EvacuationRequest{
		ServerRequest: serverRequest(r), Host: args.Host, AdminPass: args.AdminPass,
	})
	err = explainForce(err, args.Force)
	if r.Version < 14 && args.AdminPass != "" {
		return rest.OK("adminPass", args.AdminPass), err
	}
	return rest.Empty(http.StatusOK), err
}

func explainForce(err error, force rest.Bool) error {
	if bool(force) && fault.Is(err, fault.NoHost) {
		return fault.New(fault.NoHost, "%v. Ferry does not let force put a server on a host that the scheduler refuses.",
			err)
	}
	return err
}

func (a *api) consoleOutput(r *nova.Request, encoded json.RawMessage) (rest.Reply, error) {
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
		return rest.Reply{}, fault.New(fault.Conflict, "Instance %s is not ready: its status is %s.",
			server.ID, server.Status())
	}
	host, err := hosts.Get(a.DB.Read(r.Context()), server.Host)
	if err != nil {
		return rest.Reply{}, err
	}
	if !host.Up() {
		return rest.Reply{}, fault.New(fault.Conflict, "The console log of instance %s is on its host, which is down.",
			server.ID)
	}
	console, err := rpc.Call(r.Context(), a.Node, wire.AgentQueue(server.Host),
		wire.ConsoleLog, wire.GuestQuery{ServerID: server.ID})
	if lines >= 0 {
		all := strings.Split(strings.TrimSuffix(console.Output, "\n"), "\n")
		console.Output = strings.Join(all[max(len(all)-lines, 0):], "\n")
	}
	return rest.OK("output", console.Output), err
}
