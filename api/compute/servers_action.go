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

// tell passes a request to a conductor, and returns once that has stored it or refused it.
func tell[Message any](a *api, r *request, method wire.Method[Message, wire.None], message Message) error {
	_, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, method, message)
	return err
}

func (a *api) actOnServer(r *request) (rest.Reply, error) {
	name, args, err := decodeAction(r)
	if err != nil {
		return rest.Reply{}, err
	}
	accepted := rest.Empty(http.StatusAccepted)
	switch name {
	case "os-start":
		return accepted, tell(a, r, wire.StartServer, r.aboutServer())
	case "os-stop":
		return accepted, tell(a, r, wire.StopServer, r.aboutServer())
	case "resize":
		return accepted, a.resize(r, args)
	case "migrate":
		return accepted, a.migrate(r, args)
	case "confirmResize":
		return rest.Empty(http.StatusNoContent), tell(a, r, wire.ConfirmResize, r.aboutServer())
	case "revertResize":
		return accepted, tell(a, r, wire.RevertResize, r.aboutServer())
	case "os-getConsoleOutput":
		return a.consoleOutput(r, args)
	}
	return rest.Reply{}, noSuchAction(name, "os-start, os-stop, resize, migrate, confirmResize, revertResize and os-getConsoleOutput")
}

func (a *api) resize(r *request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		FlavorRef  rest.Text `json:"flavorRef"`
		DiskConfig string    `json:"OS-DCF:diskConfig"`
	}]("resize", encoded)
	flavor := idOf(string(args.FlavorRef))
	if err := cmp.Or(err, required("flavorRef", flavor), checkDiskConfig(args.DiskConfig)); err != nil {
		return err
	}
	return tell(a, r, wire.MoveServer, wire.MoveRequest{ServerRequest: r.aboutServer(), FlavorID: flavor, DiskConfig: args.DiskConfig})
}

// migrate refuses a host below 2.56, where Nova would ignore it and move the server somewhere else.
func (a *api) migrate(r *request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		Host *string `json:"host"`
	}]("migrate", encoded)
	if err := cmp.Or(r.Require(rest.Admin), err, r.needs(56, "host", args.Host != nil)); err != nil {
		return err
	}
	move := wire.MoveRequest{ServerRequest: r.aboutServer()}
	if args.Host != nil {
		if move.Host = *args.Host; move.Host == "" {
			return rest.Invalid("host", "it must be a host's name, or null")
		}
	}
	return tell(a, r, wire.MoveServer, move)
}

func (a *api) consoleOutput(r *request, encoded json.RawMessage) (rest.Reply, error) {
	args, err := rest.Parse[struct {
		Length *rest.Int `json:"length"`
	}]("os-getConsoleOutput", encoded)
	if err != nil {
		return rest.Reply{}, err
	}
	lines := int(*cmp.Or(args.Length, new(rest.Int(-1))))
	if lines < -1 {
		return rest.Reply{}, rest.Invalid("length", "it must be a number of lines, or -1 for all")
	}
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
