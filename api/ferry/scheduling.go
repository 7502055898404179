package ferry

import (
	"cmp"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const maxPlannedGroups = 64

func (a *api) schedulingRoutes() []rest.Route {
	return []rest.Route{
		rest.Post("/servers/dry-run", rest.Member, a.planServer).ReadOnly(),
		rest.Get("/scheduler/case", rest.Admin, a.dumpCase),
	}
}

// hypotheticalServer builds a create request for a dry run. The server is never stored.
func (a *api) hypotheticalServer(r *rest.Request, options client.ServerOptions) (server wire.NewServer, err error) {
	if options.FlavorID == "" || options.ImageID == "" {
		return server, rest.Invalid("flavor and image", "a new server needs both")
	}
	server = wire.NewServer{Caller: r.Caller, ID: uuid.NewString(), Name: "dry-run", FlavorID: options.FlavorID}
	if err := cloud.CheckText("image_id", options.ImageID, cloud.MaxNameLength); err != nil {
		return server, err
	}
	server.Placement, err = cloud.ParsePlacementOptions(r.Caller, options.Zone, options.Host, options.Hints)
	if err == nil {
		server.Image, err = a.images.Resolve(r.Context(), r.Caller, r.Token(), options.ImageID)
	}
	return server, err
}

func hypotheticalPorts(options client.ServerOptions) (requests []cloud.PortRequest, err error) {
	if len(options.Ports) > vm.MaxNICs || len(options.SecurityGroups) > maxPlannedGroups {
		return nil, rest.Invalid("networks and security_groups", "a server may have at most 16 and 64")
	} else if len(options.Ports) == 0 {
		return []cloud.PortRequest{{}}, nil
	}
	for _, port := range options.Ports {
		request := cloud.PortRequest{NetworkID: port.NetworkID, PortID: port.PortID}
		if request.IP.UnmarshalText([]byte(port.Address)) != nil || port.Address != "" && port.PortID != "" {
			return nil, rest.Invalid("networks.fixed_ip", "it must be an IP address, and cannot be given with a port")
		}
		requests = append(requests, request)
	}
	return requests, nil
}

func (a *api) planServer(r *rest.Request) (rest.Reply, error) {
	options, err := rest.Decode[client.ServerOptions](r)
	if err != nil {
		return rest.Reply{}, err
	}
	server, serverErr := a.hypotheticalServer(r, options)
	server.Ports, err = hypotheticalPorts(options)
	if err := cmp.Or(serverErr, err); err != nil {
		return rest.Reply{}, err
	}
	server.SecurityGroups = options.SecurityGroups
	plan, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.PlanServer, server)
	return rest.OK("plan", client.ServerPlan{
		Host: adminOnly(r, plan.Host), Explanation: viewExplanation(r, plan.Explanation),
	}), err
}

func (a *api) dumpCase(r *rest.Request) (rest.Reply, error) {
	placement, err := a.describePlacement(r, r.Query.Get("server"), r.Query.Get("flavor"), r.Query.Get("image"))
	if err != nil {
		return rest.Reply{}, err
	}
	written, err := rpc.Call(r.Context(), a.node, wire.SchedulerQueue, wire.DumpCase, placement)
	return rest.OK("case", written), err
}

func (a *api) describePlacement(r *rest.Request, serverID, flavorID, imageID string) (wire.Placement, error) {
	switch {
	case serverID != "" && imageID != "":
		return wire.Placement{}, rest.Invalid("image", "a server that moves keeps its own")
	case serverID != "":
		move := wire.MoveRequest{
			ServerRequest: wire.ServerRequest{Caller: r.Caller, ServerID: serverID}, FlavorID: flavorID,
		}
		return rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.DescribeMove, move)
	case flavorID == "" && imageID == "":
		return wire.Placement{ProjectID: r.Caller.ProjectID}, nil
	}
	server, err := a.hypotheticalServer(r, client.ServerOptions{FlavorID: flavorID, ImageID: imageID})
	if err != nil {
		return wire.Placement{}, err
	}
	return rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.DescribeServer, server)
}

// viewExplanation shows owners only the counts. Administrators also get the verdict on each host.
func viewExplanation(r *rest.Request, e wire.Explanation) client.Explanation {
	view := client.Explanation{Tally: rest.Map(e.Tally, func(c *wire.Count) client.Count { return client.Count(*c) })}
	if e.Refusal != nil {
		view.Refusal = e.Refusal.For(r.Caller.Admin())
	}
	for _, v := range e.Hosts {
		if v.Filter == "" {
			view.Passed++
		}
		if r.Caller.Admin() {
			scores := rest.Map(v.Scores, func(s *wire.Score) client.Score { return client.Score(*s) })
			view.Hosts = append(view.Hosts, client.Verdict{
				Host: v.Host, Filter: v.Filter, Reason: v.Reason, Weight: v.Weight, Scores: scores,
			})
		}
	}
	return view
}
