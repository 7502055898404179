package ferry

import (
	"cmp"
	"net/http"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/backups"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func viewSchedule(r *rest.Request, s *backupdb.Schedule, health backups.Health) client.BackupSchedule {
	return client.BackupSchedule{
		ID: s.ID, State: string(health.State), NextRunAt: s.NextRunAt, LastRunAt: s.LastRunAt,
		BackupScheduleOptions: client.BackupScheduleOptions{
			Name: s.Name, ServerID: s.ServerID, Tag: s.Tag, ProjectID: s.ProjectID, Cron: s.Cron, TimeZone: s.TimeZone,
			Keep: client.BackupRetention(s.Keep),
		},
		Due: rest.Map(health.Due, func(d *backups.Due) client.DueBackup {
			return client.DueBackup{
				ServerID: d.ServerID, ServerName: d.ServerName, DueAt: d.DueAt, State: string(d.State), BackupID: d.BackupID,
				Problem: problemFor(r, d.Problem),
			}
		}),
	}
}

func (a *api) listSchedules(r *rest.Request) (rest.Reply, error) {
	page, err := r.Page()
	if err := cmp.Or(err, r.OnlyQuery("limit", "marker"), r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	read := a.db.Read(r.Context())
	schedules, listErr := backups.Schedules(read, r.Caller, page)
	health, err := backups.HealthOf(read, schedules...)
	return rest.OK("schedules", rest.Map(schedules, func(s *backupdb.Schedule) client.BackupSchedule {
		return viewSchedule(r, s, health[s.ID])
	})), cmp.Or(listErr, err)
}

func (a *api) scheduleReply(r *rest.Request, id string) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	schedule, err := backups.GetSchedule(read, r.Caller, id)
	if err != nil {
		return rest.Reply{}, err
	}
	health, err := backups.HealthOf(read, schedule)
	return rest.OK("schedule", viewSchedule(r, &schedule, health[id])), err
}

func (a *api) showSchedule(r *rest.Request) (rest.Reply, error) {
	return a.scheduleReply(r, r.Var("id"))
}

func (a *api) saveSchedule(
	r *rest.Request, method wire.Method[wire.BackupSchedule, wire.None], id string,
) (rest.Reply, error) {
	options, err := rest.Decode[client.BackupScheduleOptions](r)
	if err == nil && options.ProjectID != "" {
		err = a.checkProject(r, options.ProjectID)
	}
	if err == nil {
		_, err = rpc.Call(r.Context(), a.node, wire.ConductorQueue, method, wire.BackupSchedule{
			BackupRequest: wire.BackupRequest{Caller: r.Caller, ID: id},
			Name:          options.Name, ProjectID: options.ProjectID, ServerID: options.ServerID, Tag: options.Tag,
			Cron: options.Cron, TimeZone: options.TimeZone, Keep: wire.Retention(options.Keep),
		})
	}
	if err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(id)
	return a.scheduleReply(r, id)
}

func (a *api) createSchedule(r *rest.Request) (rest.Reply, error) {
	reply, err := a.saveSchedule(r, wire.CreateBackupSchedule, uuid.NewString())
	return reply.WithStatus(http.StatusCreated), err
}

func (a *api) updateSchedule(r *rest.Request) (rest.Reply, error) {
	return a.saveSchedule(r, wire.UpdateBackupSchedule, r.Var("id"))
}

func (a *api) runSchedule(r *rest.Request) (rest.Reply, error) {
	if _, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue,
		wire.RunBackupSchedule, backupRequest(r)); err != nil {
		return rest.Reply{}, err
	}
	reply, err := a.showSchedule(r)
	return reply.WithStatus(http.StatusAccepted), err
}

func (a *api) deleteSchedule(r *rest.Request) (rest.Reply, error) {
	_, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.DeleteBackupSchedule, backupRequest(r))
	return rest.Empty(http.StatusNoContent), err
}
