package ferry

import (
	"cmp"
	"net/http"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func viewSnapshot(s *snapshotdb.Snapshot) client.Snapshot {
	return client.Snapshot{
		ID: s.ID, ServerID: s.ServerID, Name: s.Name, Description: s.Description, Ready: s.Ready,
		Consistency: string(s.Consistency), WhyNotFrozen: s.WhyNotFrozen, Bytes: s.Bytes, CreatedAt: s.CreatedAt,
	}
}

func (a *api) listSnapshots(r *rest.Request) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	server, err := servers.Get(read, r.Caller, r.Var("id"))
	if err := cmp.Or(err, r.OnlyQuery()); err != nil {
		return rest.Reply{}, err
	}
	snapshots, err := snapshotdb.Of(read, server.ID)
	return rest.OK("snapshots", rest.Map(snapshots, viewSnapshot)), err
}

func (a *api) showSnapshot(r *rest.Request) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	server, err := servers.Get(read, r.Caller, r.Var("id"))
	if err != nil {
		return rest.Reply{}, err
	}
	snapshot, err := snapshotdb.Get(read, server.ID, r.Var("snapshot"))
	return rest.OK("snapshot", viewSnapshot(&snapshot)), err
}

func checkOptionalName(field, name string) error {
	if name == "" {
		return nil
	}
	return cloud.CheckName(field, name)
}

func (a *api) createSnapshot(r *rest.Request) (rest.Reply, error) {
	options, err := rest.Decode[client.SnapshotOptions](r)
	err = cmp.Or(err, checkOptionalName("name", options.Name),
		cloud.CheckText("description", options.Description, cloud.MaxNameLength))
	if err != nil {
		return rest.Reply{}, err
	}
	id := uuid.NewString()
	_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.CreateSnapshot, wire.SnapshotRequest{
		ServerRequest: serverRequest(r), ID: id, Name: options.Name, Description: options.Description,
	})
	if err != nil {
		return rest.Reply{}, err
	}
	// A snapshot that has failed already is gone again, and its operation says why.
	unfinished := snapshotdb.Snapshot{ID: id, ServerID: r.Var("id"), Name: options.Name}
	snapshot, err := db.One[snapshotdb.Snapshot](a.db.Read(r.Context()).Where("id = ?", id), nil)
	reply := rest.OK("snapshot", viewSnapshot(new(cmp.Or(snapshot, unfinished))))
	reply.Status = http.StatusAccepted
	return reply, err
}

func (a *api) deleteSnapshot(r *rest.Request) (rest.Reply, error) {
	_, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.RemoveSnapshot,
		wire.SnapshotRequest{ServerRequest: serverRequest(r), Name: r.Var("snapshot")})
	return rest.Empty(http.StatusAccepted), err
}

func (a *api) rollBack(r *rest.Request) (rest.Reply, error) {
	options, err := rest.Decode[client.RollbackOptions](r)
	if err == nil && options.Discard && options.KeepAs != "" {
		err = rest.Invalid("keep_as", "it names a snapshot that discard says not to keep")
	}
	if err := cmp.Or(err, checkOptionalName("keep_as", options.KeepAs)); err != nil {
		return rest.Reply{}, err
	}
	_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.RollbackSnapshot, wire.SnapshotRequest{
		ServerRequest: serverRequest(r), ID: uuid.NewString(), Name: r.Var("snapshot"),
		KeepAs: options.KeepAs, Discard: options.Discard,
	})
	return rest.Empty(http.StatusAccepted), err
}
