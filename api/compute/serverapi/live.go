package serverapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/progress"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

const liveAction = "os-migrateLive"

// migrateLive takes block_migration=false as a demand for shared disks only from 2.25. Before that there is no
// "auto", and clients send false by default.
func (a *api) migrateLive(r *nova.Request, encoded json.RawMessage) error {
	args, err := rest.ParseAt[struct {
		Host           *string         `json:"host" is:"min=1"`
		BlockMigration json.RawMessage `json:"block_migration" is:"required"`
		OverCommit     *rest.Bool      `json:"disk_over_commit" before:"25"`
		Force          rest.Bool       `json:"force" from:"30" before:"68"`
	}](r.Version, liveAction, encoded)
	copyDisks := rest.Bool(true)
	isAuto := r.Version >= 25 && strings.TrimSpace(string(args.BlockMigration)) == `"auto"`
	if err == nil && !isAuto && json.Unmarshal(args.BlockMigration, &copyDisks) != nil {
		err = rest.Invalid("block_migration", `it must be true, false or, from 2.25, "auto"`)
	} else if err == nil && bool(args.Force) && args.Host == nil {
		err = rest.Invalid("force", "it needs a host")
	}
	if err := cmp.Or(r.Require(rest.Admin), err); err != nil {
		return err
	}
	err = nova.CallConductor(a.Base, r, wire.MigrateLive, wire.MoveRequest{
		ServerRequest: serverRequest(r), Host: *cmp.Or(args.Host, new("")), Live: true,
		NoDiskCopy: r.Version >= 25 && !bool(copyDisks),
	})
	return explainForce(err, args.Force)
}

type liveMigrationView struct {
	migrationEnds
	ServerID        string `json:"server_uuid"`
	MemoryTotal     *int64 `json:"memory_total_bytes"`
	MemoryProcessed *int64 `json:"memory_processed_bytes"`
	MemoryRemaining *int64 `json:"memory_remaining_bytes"`
	DiskTotal       *int64 `json:"disk_total_bytes"`
	DiskProcessed   *int64 `json:"disk_processed_bytes"`
	DiskRemaining   *int64 `json:"disk_remaining_bytes"`
}

// viewLiveMigration counts the layers that were sent before QEMU took over among the disk's bytes.
func (a *api) viewLiveMigration(r *nova.Request, m serverdb.Move) (liveMigrationView, error) {
	read := a.DB.Read(r.Context())
	known, hostsErr := hosts.Named(read, []string{m.Destination})
	view := liveMigrationView{migrationEnds: viewEnds(r, &m, known), ServerID: m.ServerID}
	if m.Status != cloud.LiveRunning {
		return view, hostsErr
	}
	precopy, err := db.One[operationdb.Step](read.
		Where("operation_id = ? AND name = ? AND NOT undoing", m.OperationID, operation.StepLivePrecopy).Order("id DESC"),
		nil)
	p := progress.OfMigration(r.Context(), a.Node, m)
	view.MemoryTotal, view.MemoryProcessed, view.MemoryRemaining = &p.Memory.Total, &p.Memory.Processed, &p.Memory.Remaining
	view.DiskTotal, view.DiskProcessed = new(precopy.BytesTotal+p.Disk.Total), new(precopy.BytesDone+p.Disk.Processed)
	view.DiskRemaining = new(*view.DiskTotal - *view.DiskProcessed)
	return view, cmp.Or(hostsErr, err)
}

func liveAndUnderWay(m serverdb.Move) bool {
	return m.Kind == cloud.LiveMigration && slices.Contains(cloud.MovesUnderWay, m.Status)
}

// listLiveMigrations lists only a live migration that is under way, as Nova does.
func (a *api) listLiveMigrations(r *nova.Request) (rest.Reply, error) {
	server, err := a.server(r)
	if err != nil {
		return rest.Reply{}, err
	}
	latest, err := db.One[serverdb.Move](a.DB.Read(r.Context()).Where("server_id = ?", server.ID).Order("id DESC"), nil)
	if err != nil || !liveAndUnderWay(latest) {
		return rest.OK("migrations", []liveMigrationView{}), err
	}
	view, err := a.viewLiveMigration(r, latest)
	return rest.OK("migrations", []liveMigrationView{view}), err
}

// migration finds the move that the path names by its number.
func (a *api) migration(r *nova.Request) (serverdb.Move, error) {
	server, err := a.server(r)
	if err != nil {
		return serverdb.Move{}, err
	}
	id, _ := strconv.ParseInt(r.Var("migration"), 10, 64)
	return db.One[serverdb.Move](a.DB.Read(r.Context()).Where("id = ? AND server_id = ?", id, server.ID),
		fault.New(fault.NotFound, "Migration %.40s could not be found for instance %s.", r.Var("migration"), server.ID))
}

func (a *api) showLiveMigration(r *nova.Request) (rest.Reply, error) {
	m, err := a.migration(r)
	if err != nil || !liveAndUnderWay(m) {
		return rest.Reply{}, cmp.Or(err, error(notUnderWay(fault.NotFound, m)))
	}
	view, err := a.viewLiveMigration(r, m)
	return rest.OK("migration", view), err
}

func notUnderWay(kind fault.Kind, m serverdb.Move) *fault.Error {
	return fault.New(kind, "Migration %d is not a live migration in progress: it is a %s, and its status is %s.",
		m.ID, m.Kind, m.Status)
}

// changeLiveMigration gives Nova's statuses: 409 if the server is not migrating, and 400 if this migration is
// not in one of the allowed states.
func (a *api) changeLiveMigration(
	r *nova.Request, method wire.Method[wire.CancelRequest, wire.None], allowed ...cloud.MoveStatus,
) (rest.Reply, error) {
	server, err := a.server(r)
	if err == nil && server.TaskState != cloud.LiveMigrating {
		err = fault.New(fault.Conflict, "Instance %s is not being migrated live: its status is %s.",
			server.ID, server.Status())
	}
	if err != nil {
		return rest.Reply{}, err
	}
	m, err := a.migration(r)
	if err == nil && !slices.Contains(allowed, m.Status) {
		err = fault.New(fault.Invalid, "Migration %d has the status %s, and this needs %v.", m.ID, m.Status, allowed)
	}
	if err == nil {
		err = nova.CallConductor(a.Base, r, method, wire.CancelRequest{Caller: r.Caller, MoveID: m.UUID})
	}
	return rest.Empty(http.StatusAccepted), err
}

// abortLiveMigration takes a migration that is not yet running at every microversion, where Nova needs 2.65.
func (a *api) abortLiveMigration(r *nova.Request) (rest.Reply, error) {
	return a.changeLiveMigration(r, wire.CancelMove, cloud.LiveQueued, cloud.LivePreparing, cloud.LiveRunning)
}

func (a *api) actOnLiveMigration(r *nova.Request) (rest.Reply, error) {
	name, _, err := nova.DecodeAction(r)
	if err != nil || name != "force_complete" {
		return rest.Reply{}, cmp.Or(err, nova.NoSuchAction(name, "force_complete"))
	}
	reply, err := a.changeLiveMigration(r, wire.ForceMigration, cloud.LiveRunning)
	if _, serverErr := a.server(r); serverErr == nil {
		err = fault.AsInvalid(err)
	}
	return reply, err
}
