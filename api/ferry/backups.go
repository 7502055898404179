package ferry

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/backups"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) backupRoutes() []rest.Route {
	return []rest.Route{
		rest.Post("/servers/{id}/backups", rest.Member, a.createBackup),
		rest.Get("/backups", rest.Reader, a.listBackups),
		rest.Get("/backups/{id}", rest.Reader, a.showBackup),
		rest.Delete("/backups/{id}", rest.Member, a.deleteBackup),
		rest.Post("/backups/{id}/verify", rest.Member, a.verifyBackup),
		rest.Post("/backups/{id}/restore", rest.Member, a.restoreBackup),
		rest.Get("/backup-schedules", rest.Reader, a.listSchedules),
		rest.Post("/backup-schedules", rest.Member, a.createSchedule),
		rest.Get("/backup-schedules/{id}", rest.Reader, a.showSchedule),
		rest.Put("/backup-schedules/{id}", rest.Member, a.updateSchedule),
		rest.Delete("/backup-schedules/{id}", rest.Member, a.deleteSchedule),
		rest.Post("/backup-schedules/{id}/run", rest.Member, a.runSchedule),
	}
}

func backupRequest(r *rest.Request) wire.BackupRequest {
	return wire.BackupRequest{Caller: r.Caller, ID: r.Var("id")}
}

func viewBackup(r *rest.Request, b *backupdb.Backup) client.Backup {
	c := b.Contents
	var volumes *client.BackupVolumes
	if len(c.Volumes)+len(c.VolumesLeftOut) > 0 {
		volumes = &client.BackupVolumes{Held: c.Volumes, LeftOut: c.VolumesLeftOut}
	}
	return client.Backup{
		ID: b.ID, Name: b.Name, Status: string(b.Status), Problem: problemFor(r, b.Problem),
		ServerID: b.ServerID, ServerName: b.ServerName, ProjectID: b.ProjectID, ScheduleID: b.ScheduleID,
		Imported: b.Imported, Frozen: c.Frozen, Incremental: c.Incremental, FullReason: c.FullReason,
		DiskBytes: c.DiskBytes, BytesRead: c.BytesRead, BytesStored: c.BytesStored,
		CreatedAt: b.CreatedAt, VerifiedAt: b.VerifiedAt, Volumes: volumes,
	}
}

// backupReply shows a backup with its latest operation. It reads the operation first, so that one which has
// ended is never shown beside the backup's earlier state.
func (a *api) backupReply(r *rest.Request, id string) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	op, opErr := db.One[operationdb.Operation](read.Omit("data").
		Where("id = (SELECT operation_id FROM backups WHERE id = ?)", id), nil)
	backup, err := backups.Get(read, r.Caller, id)
	if err := cmp.Or(opErr, err); err != nil {
		return rest.Reply{}, err
	}
	view := viewBackup(r, &backup)
	if op.ID != 0 {
		var operation client.Operation
		operation, err = a.viewOperation(r, op)
		operation.ServerID, view.Operation = backup.ServerID, &operation
	}
	return rest.OK("backup", view), err
}

func (a *api) showBackup(r *rest.Request) (rest.Reply, error) { return a.backupReply(r, r.Var("id")) }

func (a *api) createBackup(r *rest.Request) (rest.Reply, error) {
	options, err := rest.Decode[client.BackupOptions](r)
	if err != nil {
		return rest.Reply{}, err
	}
	request := wire.NewBackup{
		ServerRequest: serverRequest(r), ID: uuid.NewString(), Name: options.Name, Wait: options.Wait,
	}
	if options.Wait {
		r.LeaveQueue()
	}
	if _, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.CreateBackup, request); err != nil {
		return rest.Reply{}, err
	}
	reply, err := a.backupReply(r, request.ID)
	return reply.WithStatus(http.StatusAccepted), err
}

func (a *api) listBackups(r *rest.Request) (rest.Reply, error) {
	page, err := r.Page()
	status := backupdb.Status(r.Query.Get("status"))
	if status != "" && !slices.Contains(backupdb.Statuses, status) {
		err = rest.Invalid("status", fmt.Sprint("it must be one of ", backupdb.Statuses))
	}
	err = cmp.Or(err, r.OnlyQuery("name", "server", "schedule", "status", "limit", "marker"), r.WaitAsHeavy())
	if err != nil {
		return rest.Reply{}, err
	}
	var importErr error
	if r.Caller.Admin() && page.Marker == "" {
		_, importErr = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.ImportBackups, wire.None{})
	}
	read := a.db.Read(r.Context())
	found, err := backups.List(read, r.Caller, backups.Filter{
		Name: r.Query.Get("name"), Server: r.Query.Get("server"), Page: page,
		Like: backupdb.Backup{ScheduleID: r.Query.Get("schedule"), Status: status},
	})
	if err == nil && importErr != nil {
		// The records are listed while the store is down. But with no records at all, an empty list would say
		// that the store has no backups.
		var recorded bool
		if recorded, err = db.Exists[backupdb.Backup](read); !recorded {
			err = cmp.Or(err, importErr)
		}
	}
	return rest.OK("backups", rest.Map(found, func(b *backupdb.Backup) client.Backup { return viewBackup(r, b) })), err
}

func (a *api) verifyBackup(r *rest.Request) (rest.Reply, error) {
	if _, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.VerifyBackup, backupRequest(r)); err != nil {
		return rest.Reply{}, err
	}
	reply, err := a.showBackup(r)
	return reply.WithStatus(http.StatusAccepted), err
}

func (a *api) deleteBackup(r *rest.Request) (rest.Reply, error) {
	backup, err := backups.Get(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	if err == nil {
		_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.DeleteBackup, backupRequest(r))
	}
	if err != nil {
		return rest.Reply{}, err
	}
	reply, err := a.showBackup(r)
	if fault.Is(err, fault.NotFound) { // The deletion has ended already.
		backup.Status = backupdb.Deleting
		reply, err = rest.OK("backup", viewBackup(r, &backup)), nil
	}
	return reply.WithStatus(http.StatusAccepted), err
}

func (a *api) restoreBackup(r *rest.Request) (rest.Reply, error) {
	backup, backupErr := backups.Get(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	options, err := rest.Decode[client.RestoreOptions](r)
	if err := cmp.Or(backupErr, err); err != nil {
		return rest.Reply{}, err
	}
	request, serverID := wire.RestoreRequest{BackupRequest: backupRequest(r)}, backup.ServerID
	if options.Name != "" {
		serverID = uuid.NewString()
		request.NewServer = &wire.RestoredServer{
			ID: serverID, Name: options.Name, FlavorID: options.FlavorID, NetworkIDs: options.NetworkIDs, Host: options.Host,
		}
		request.NewServer.ProjectID, err = a.restoreProject(r, backup, options)
	} else if options.FlavorID+options.Host+options.ProjectID != "" || len(options.NetworkIDs) > 0 {
		err = rest.Invalid("name", "a flavor, networks, a host and a project are only for a new server, which needs a name")
	}
	if err == nil {
		_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.RestoreBackup, request)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(serverID)
	accepted := client.Request{ID: requestid.From(r.Context()), ServerID: serverID}
	return rest.OK("restore", accepted).WithStatus(http.StatusAccepted), nil
}

// restoreProject returns the project of a new server, and refuses what only an administrator may ask.
func (a *api) restoreProject(r *rest.Request, backup backupdb.Backup, options client.RestoreOptions) (string, error) {
	if options.Host != "" && !r.Caller.Admin() {
		return "", r.Require(rest.Admin)
	}
	project := cmp.Or(options.ProjectID, backup.ProjectID)
	err := a.checkProject(r, project)
	if options.ProjectID == "" && fault.Is(err, fault.Invalid) {
		return r.Caller.ProjectID, nil
	}
	return project, err
}
