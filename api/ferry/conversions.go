package ferry

import (
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) convertNetwork(r *rest.Request) (rest.Reply, error) {
	to, err := rest.Decode[client.ProviderSegment](r)
	if err != nil {
		return rest.Reply{}, err
	}
	done, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.ConvertNetwork,
		wire.ConvertRequest{Network: r.Var("id"), PhysicalNetwork: to.PhysicalNetwork, VLAN: to.VLAN})
	return rest.OK("conversion", client.Conversion{
		NetworkID: done.NetworkID,
		Bridged: rest.Map(done.Bridged, func(port *wire.BridgedPort) client.BridgedPort {
			return client.BridgedPort(*port)
		}),
	}), err
}

func (a *api) switchInterface(r *rest.Request) (rest.Reply, error) {
	_, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.SwitchInterface, wire.InterfaceRequest{
		ServerRequest: wire.ServerRequest{Caller: r.Caller, ServerID: r.Var("id")}, PortID: r.Var("port"),
	})
	return rest.Empty(http.StatusNoContent), err
}
