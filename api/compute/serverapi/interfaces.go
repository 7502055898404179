package serverapi

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) addInterfaces(add nova.AddRouteFunc) {
	const path = "/servers/{id}/os-interface"
	add(rest.Get, path, rest.Reader, a.listInterfaces)
	add(rest.Post, path, rest.Member, a.attachInterface)
	add(rest.Get, path+"/{port}", rest.Reader, a.showInterface)
	add(rest.Delete, path+"/{port}", rest.Member, a.detachInterface)
}

type interfaceView struct {
	PortID    string                 `json:"port_id"`
	NetworkID string                 `json:"net_id"`
	MAC       string                 `json:"mac_addr"`
	State     string                 `json:"port_state"`
	FixedIPs  []fixedIPView          `json:"fixed_ips"`
	Tag       nova.Optional[*string] `json:"tag,omitzero"`
}

type fixedIPView struct {
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address"`
}

func (a *api) viewInterfaces(r *nova.Request) ([]interfaceView, error) {
	server, err := a.server(r)
	if err != nil {
		return nil, err
	}
	attached, err := interfaces.Attachments(a.DB.Read(r.Context()), &server)
	return rest.Map(attached, func(at *interfaces.Attachment) interfaceView {
		view := interfaceView{
			PortID: at.ID, NetworkID: at.NetworkID, MAC: at.MAC, State: at.Status, FixedIPs: []fixedIPView{},
			Tag: nova.When(r.Version >= 70, nova.Nullable(at.Tag)),
		}
		for i, ip := range at.IPs {
			view.FixedIPs = append(view.FixedIPs, fixedIPView{at.SubnetIDs[i], ip})
		}
		return view
	}), err
}

func (a *api) listInterfaces(r *nova.Request) (rest.Reply, error) {
	views, err := a.viewInterfaces(r)
	return rest.OK("interfaceAttachments", views), err
}

func (a *api) showInterface(r *nova.Request) (rest.Reply, error) {
	return a.replyWithInterface(r, r.Var("port"))
}

func (a *api) replyWithInterface(r *nova.Request, portID string) (rest.Reply, error) {
	views, err := a.viewInterfaces(r)
	if at := slices.IndexFunc(views, func(v interfaceView) bool { return v.PortID == portID }); at >= 0 {
		return rest.OK("interfaceAttachment", views[at]), err
	}
	return rest.Reply{}, cmp.Or(err, interfaces.NotAttached(r.Var("id"), portID))
}

type newInterface struct {
	PortID    string `json:"port_id" is:"min=1"`
	NetworkID string `json:"net_id" is:"min=1"`
	FixedIPs  []struct {
		Address string `json:"ip_address" is:"required,ip"`
	} `json:"fixed_ips" is:"max=1"`
	Tag string `json:"tag" from:"49" is:"min=1,max=60"`
}

func (a *api) attachInterface(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Attachment newInterface `json:"interfaceAttachment"`
	}](r.Request)
	asked := body.Attachment
	port := cloud.PortRequest{PortID: asked.PortID, NetworkID: asked.NetworkID, Tag: asked.Tag}
	switch {
	case err != nil:
		return rest.Reply{}, err
	case asked.PortID != "" && asked.NetworkID != "":
		return rest.Reply{}, rest.Invalid("interfaceAttachment", "it must not have both net_id and port_id")
	case len(asked.FixedIPs) > 0 && asked.NetworkID == "":
		return rest.Reply{}, rest.Invalid("interfaceAttachment.fixed_ips", "it needs net_id")
	case len(asked.FixedIPs) > 0:
		port.IP, _ = netip.ParseAddr(asked.FixedIPs[0].Address) // The schema has checked it.
	}
	portID, err := rpc.Call(r.Context(), a.Node, wire.ConductorQueue, wire.AddInterface,
		wire.AddInterfaceRequest{ServerRequest: serverRequest(r), Port: port})
	if err != nil {
		return rest.Reply{}, err
	}
	return a.replyWithInterface(r, portID)
}

func (a *api) detachInterface(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusAccepted), nova.CallConductor(a.Base, r, wire.RemoveInterface,
		wire.InterfaceRequest{ServerRequest: serverRequest(r), PortID: r.Var("port")})
}
