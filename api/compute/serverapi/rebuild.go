package serverapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/netip"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/groups"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

type rebuildArgs struct {
	ImageRef          string                           `json:"imageRef" is:"required,min=1,max=1024"`
	Name              nova.Optional[string]            `json:"name"`
	Metadata          nova.Optional[map[string]string] `json:"metadata"`
	AdminPass         *string                          `json:"adminPass"`
	PreserveEphemeral rest.Bool                        `json:"preserve_ephemeral"`
	DiskConfig        nova.Optional[string]            `json:"OS-DCF:diskConfig" enum:"AUTO MANUAL"`
	AccessIPv4        nova.Optional[string]            `json:"accessIPv4" is:"ipv4"`
	AccessIPv6        nova.Optional[string]            `json:"accessIPv6" is:"ipv6"`
	Description       nova.Optional[*string]           `json:"description" from:"19"`
	KeyName           nova.Optional[*string]           `json:"key_name" from:"54" is:"min=1"`
	UserData          nova.Optional[*string]           `json:"user_data" from:"57" is:"base64,max=65535"`
	Hostname          nova.Optional[string]            `json:"hostname" from:"90"`
	Personality       json.RawMessage                  `json:"personality" before:"57" lacks:"file injection"`
	Certificates      json.RawMessage                  `json:"trusted_image_certificates" from:"63" lacks:"signed images"`
}

// nullAsEmpty returns nil for a key that is absent, and an empty text for one that is null.
func nullAsEmpty(key nova.Optional[*string]) *string {
	if !key.Present {
		return nil
	}
	return cmp.Or(key.Value, new(""))
}

func (args *rebuildArgs) changes() wire.RebuildChanges {
	changes := wire.RebuildChanges{
		Name: args.Name.Pointer(), Hostname: args.Hostname.Pointer(), DiskConfig: args.DiskConfig.Pointer(),
		AccessIPv4: args.AccessIPv4.Pointer(), AccessIPv6: args.AccessIPv6.Pointer(),
		KeyName: nullAsEmpty(args.KeyName), UserData: nullAsEmpty(args.UserData),
		Describe: args.Description.Present, Description: args.Description.Value,
	}
	if args.Metadata.Value != nil {
		changes.Metadata = &args.Metadata.Value
	}
	if address, err := netip.ParseAddr(args.AccessIPv6.Value); err == nil {
		changes.AccessIPv6 = new(address.String())
	}
	return changes
}

type rebuiltView struct {
	serverView
	AdminPass string `json:"adminPass"`
	// KeyName hides the one in serverView, which is left out below 2.75.
	KeyName  nova.Optional[*string] `json:"key_name,omitzero"`
	UserData nova.Optional[*string] `json:"user_data,omitzero"`
	// ExtendedUserData is never set. It hides the key that administrators see elsewhere, as Nova does here.
	ExtendedUserData *string `json:"OS-EXT-SRV-ATTR:user_data,omitempty"`
}

// rebuild replies with the server as it is to be, as Nova does. Its record changes only once the rebuild has worked.
func (a *api) rebuild(r *nova.Request, encoded json.RawMessage) (rest.Reply, error) {
	args, err := rest.ParseAt[rebuildArgs](r.Version, "rebuild", encoded)
	if err != nil {
		return rest.Reply{}, err
	}
	request := wire.RebuildRequest{
		ServerRequest: serverRequest(r), Changes: args.changes(), PreserveEphemeral: bool(args.PreserveEphemeral),
		AdminPass: passwordOrRandom(args.AdminPass), Reimage: r.Version >= 93,
	}
	server, host, err := servers.GetWithHost(a.DB.Read(r.Context()), r.Caller, r.Var("id"))
	if err == nil {
		request.Image, err = a.Images.Resolve(r.Context(), r.Caller, r.Token(), nova.IDOf(args.ImageRef))
	}
	if err == nil {
		err = nova.CallConductor(a.Base, r, wire.RebuildServer, request)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	server = server.Rebuilt(request.Changes)
	server.Image, server.TaskState, server.Fault = request.Image, cloud.Rebuilding, nil
	ports, err := a.portsOf(r, server.ID)
	view := rebuiltView{
		serverView: a.viewServer(r, &server, host, ports), AdminPass: request.AdminPass,
		KeyName:  nova.When(r.Version >= 54, nova.Nullable(server.KeyName)),
		UserData: nova.When(r.Version >= 57, nova.Nullable(server.UserData)),
	}
	if err == nil && r.Version >= 71 {
		var ids []string
		ids, err = groups.IDsOfServer(a.DB.Read(r.Context()), server.ID)
		view.Groups = nova.When(true, nova.List(ids))
	}
	if r.Version < 75 {
		view.extendedView, view.Addresses = nil, viewAddresses(view.ports, false)
	}
	r.Writer.Header().Set("Location", view.Links[0].Href)
	return rest.OK("server", view).WithStatus(http.StatusAccepted), err
}

func (a *api) rescue(r *nova.Request, encoded json.RawMessage) (rest.Reply, error) {
	args, err := rest.Parse[struct {
		AdminPass *string `json:"adminPass"`
		ImageRef  *string `json:"rescue_image_ref" is:"min=1,max=1024"`
	}]("rescue", encoded)
	if err != nil {
		return rest.Reply{}, err
	}
	request := wire.RescueRequest{
		ServerRequest: serverRequest(r), AdminPass: passwordOrRandom(args.AdminPass), VolumeBacked: r.Version >= 87,
	}
	server, err := a.server(r)
	if err == nil && args.ImageRef == nil && server.Flavor.RootOnVolume && request.VolumeBacked {
		var root volumedb.Volume
		root, err = volumes.BootVolume(a.DB.Read(r.Context()), server.ID)
		args.ImageRef = nova.Nullable(volumes.ImageOf(root.Stored).ID)
	}
	if err == nil && args.ImageRef != nil {
		request.Image = &cloud.Image{}
		*request.Image, err = a.Images.Resolve(r.Context(), r.Caller, r.Token(), nova.IDOf(*args.ImageRef))
	}
	if err != nil {
		return rest.Reply{}, err
	}
	return rest.OK("adminPass", request.AdminPass), nova.CallConductor(a.Base, r, wire.RescueServer, request)
}

// unshelve refuses a zone below 2.77. Nova ignores it there, and may put the server in some other zone.
func (a *api) unshelve(r *nova.Request, encoded json.RawMessage) error {
	args, err := rest.ParseAt[struct {
		Zone nova.Optional[*string] `json:"availability_zone" from:"77" is:"min=1"`
		Host *string                `json:"host" from:"91" is:"min=1"`
	}](r.Version, "unshelve", encoded)
	err = cmp.Or(err, r.Needs(91, "availability_zone: null", args.Zone.Present && args.Zone.Value == nil))
	if err == nil && args.Host != nil {
		err = r.Require(rest.Admin)
	}
	if err != nil {
		return err
	}
	return nova.CallConductor(a.Base, r, wire.UnshelveServer, wire.UnshelveRequest{
		ServerRequest: serverRequest(r), Zone: nullAsEmpty(args.Zone), Host: *cmp.Or(args.Host, new("")),
	})
}
