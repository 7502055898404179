package client

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// BackupScheduleOptions say what a schedule backs up, when, and what it keeps. With neither a server nor a tag,
// it backs up the whole project.
type BackupScheduleOptions struct {
	// Name is unique within the project.
	Name     string `json:"name"`
	ServerID string `json:"server_id,omitempty"`
	Tag      string `json:"tag,omitempty"`
	// ProjectID lets an administrator name another project. It never changes.
	ProjectID string `json:"project_id,omitempty"`
	// Cron has crontab's five fields, or is a word such as @daily.
	Cron string `json:"cron"`
	// TimeZone is a name such as Europe/Berlin. The default is UTC.
	TimeZone string          `json:"time_zone,omitempty"`
	Keep     BackupRetention `json:"keep"`
}

// BackupRetention says which of a schedule's backups of each server are kept: the last so many, and the newest
// of each of so many days, weeks and months. With no counts, all are kept.
type BackupRetention struct {
	Last    int64 `json:"last,omitempty"`
	Daily   int64 `json:"daily,omitempty"`
	Weekly  int64 `json:"weekly,omitempty"`
	Monthly int64 `json:"monthly,omitempty"`
}

// BackupSchedule makes backups at set times, and deletes its old ones.
type BackupSchedule struct {
	ID string `json:"id"`
	BackupScheduleOptions
	// State is ok, late or failing.
	State     string     `json:"state"`
	NextRunAt time.Time  `json:"next_run_at"`
	LastRunAt *time.Time `json:"last_run_at,omitempty"`
	// Due lists the backups that the schedule has yet to make.
	Due []DueBackup `json:"due"`
}

// DueBackup is a backup that a schedule has yet to make.
type DueBackup struct {
	ServerID   string    `json:"server_id"`
	ServerName string    `json:"server_name"`
	DueAt      time.Time `json:"due_at"`
	// State is ok, late or failing.
	State string `json:"state"`
	// BackupID names the attempt that is under way.
	BackupID string `json:"backup_id,omitempty"`
	// Problem is why the last attempt failed, or why none has begun.
	Problem string `json:"problem,omitempty"`
}

func (c *Client) changeSchedule(ctx context.Context, method, path string, body any) (BackupSchedule, error) {
	reply, _, err := do[map[string]BackupSchedule](ctx, c, call{
		method: method, service: ferryService, path: "/backup-schedules" + path, body: body,
	})
	return reply["schedule"], err
}

// CreateBackupSchedule adds a schedule.
func (c *Client) CreateBackupSchedule(ctx context.Context, options BackupScheduleOptions) (BackupSchedule, error) {
	return c.changeSchedule(ctx, http.MethodPost, "", options)
}

// UpdateBackupSchedule replaces a schedule's options. The new retention applies to its earlier backups too.
func (c *Client) UpdateBackupSchedule(
	ctx context.Context, id string, options BackupScheduleOptions,
) (BackupSchedule, error) {
	return c.changeSchedule(ctx, http.MethodPut, pathOf(id), options)
}

// RunBackupSchedule makes a schedule's backups due now, and tries its failed ones again.
func (c *Client) RunBackupSchedule(ctx context.Context, id string) (BackupSchedule, error) {
	return c.changeSchedule(ctx, http.MethodPost, pathOf(id, "run"), nil)
}

// DeleteBackupSchedule deletes a schedule, and keeps its backups.
func (c *Client) DeleteBackupSchedule(ctx context.Context, id string) error {
	return c.exec(ctx, http.MethodDelete, ferryService, pathOf("backup-schedules", id), nil)
}

// BackupSchedules lists schedules. An administrator gets every project's.
func (c *Client) BackupSchedules(ctx context.Context) ([]BackupSchedule, error) {
	return getAll(ctx, c, ferryService, "/backup-schedules", "schedules", url.Values{},
		func(s BackupSchedule) string { return s.ID })
}

// BackupSchedule finds a schedule by its name or id.
func (c *Client) BackupSchedule(ctx context.Context, nameOrID string) (BackupSchedule, error) {
	all, err := c.BackupSchedules(ctx)
	if err != nil {
		return BackupSchedule{}, err
	}
	matches := slices.DeleteFunc(all, func(s BackupSchedule) bool { return s.ID != nameOrID && s.Name != nameOrID })
	return exactlyOne("backup schedule", nameOrID, matches, func(s BackupSchedule) string { return s.ID })
}
