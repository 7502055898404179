package ferry

import (
	"cmp"
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) volumeRoutes() []rest.Route {
	return []rest.Route{
		rest.Get("/volumes", rest.Reader, a.listVolumes),
		rest.Get("/volumes/{id}", rest.Reader, a.showVolume),
		rest.Get("/volumes/{id}/operations/{request}", rest.Reader, a.showVolumeOperation),
		rest.Post("/volumes/{id}/move", rest.Admin, a.moveVolume),
	}
}

func (a *api) viewVolumes(r *rest.Request, found []volumedb.Volume) ([]client.Volume, error) {
	read := a.db.Read(r.Context())
	types, typesErr := volumes.TypeNames(read)
	hosts, hostsErr := volumes.Hosts(read, found)
	names, err := servers.Names(read, rest.Map(found, func(v *volumedb.Volume) string { return v.ServerID }))
	return rest.Map(found, func(v *volumedb.Volume) client.Volume {
		return client.Volume{
			ID: v.ID, Name: *cmp.Or(v.Name, new("")), Description: *cmp.Or(v.Description, new("")), ProjectID: v.ProjectID,
			Status: string(v.Status), SizeGiB: v.SizeGiB, Type: cmp.Or(types[v.TypeID], v.TypeID),
			Backend: string(v.Backend), Zone: v.Zone, Host: adminOnly(r, hosts[v.ID]), Bootable: v.Bootable,
			ReadOnly: v.ReadOnly, Metadata: v.Metadata, ServerID: v.ServerID, ServerName: names[v.ServerID],
			Device: v.Device, DeleteOnTermination: v.DeleteOnTermination, Fault: problemFor(r, v.Fault),
			CreatedAt: v.CreatedAt,
		}
	}), cmp.Or(typesErr, hostsErr, err)
}

func (a *api) listVolumes(r *rest.Request) (rest.Reply, error) {
	page, pageErr := r.Page()
	all, err := r.QueryBool("all_projects")
	filter := volumes.Filter[volumedb.Volume]{Equal: map[string]string{}}
	if all {
		err = r.Require(rest.Admin)
	} else {
		filter.Equal["project_id"] = r.Caller.ProjectID
	}
	if r.Query.Has("name") {
		filter.Equal["name"] = r.Query.Get("name")
	}
	if err := cmp.Or(pageErr, err, r.OnlyQuery("all_projects", "name", "limit", "marker"), r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	return rest.ChunkedPage[volumedb.Volume, client.Volume]{
		Key: "volumes", Marker: func(v *volumedb.Volume) string { return v.ID },
		Read: func(page db.Page) ([]volumedb.Volume, bool, error) {
			return volumes.List(r.Context(), a.db, r.Caller, filter, page)
		},
		Views: func(found []volumedb.Volume) ([]client.Volume, error) { return a.viewVolumes(r, found) },
		After: func(string) rest.Object { return nil },
	}.Reply(r, page)
}

// viewVolumeOperation names a server only if the operation's subject is one.
func (a *api) viewVolumeOperation(r *rest.Request, op operationdb.Operation) (client.Operation, error) {
	view, viewErr := a.viewOperation(r, op)
	names, err := servers.Names(a.db.Read(r.Context()), []string{op.Subject})
	if len(names) == 0 {
		view.ServerID = ""
	}
	return view, cmp.Or(viewErr, err)
}

func (a *api) showVolume(r *rest.Request) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	volume, err := volumes.Get(read, r.Caller, r.Var("id"))
	if err != nil {
		return rest.Reply{}, err
	}
	views, err := a.viewVolumes(r, []volumedb.Volume{volume})
	if err != nil || volume.OperationID == 0 {
		return rest.OK("volume", views[0]), err
	}
	op, opErr := db.One[operationdb.Operation](read.Omit("data").Where("id = ?", volume.OperationID), nil)
	view, err := a.viewVolumeOperation(r, op)
	views[0].Operation = &view
	return rest.OK("volume", views[0]), cmp.Or(opErr, err)
}

func (a *api) showVolumeOperation(r *rest.Request) (rest.Reply, error) {
	op, err := volumes.Operation(a.db.Read(r.Context()), r.Caller, r.Var("id"), r.Var("request"))
	if err != nil {
		return rest.Reply{}, err
	}
	view, err := a.viewVolumeOperation(r, op)
	return rest.OK("operation", view), err
}

func (a *api) moveVolume(r *rest.Request) (rest.Reply, error) {
	move, err := rest.Decode[client.VolumeMove](r)
	if err = cmp.Or(err, checkOptionalName("host", move.Host)); err == nil {
		_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.MoveVolume,
			wire.MoveVolumeRequest{VolumeRequest: wire.VolumeRequest{Caller: r.Caller, ID: r.Var("id")}, Host: move.Host})
	}
	return rest.Empty(http.StatusAccepted), err
}
