package client

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// Backup is a copy of a server's disks in the backup store. It outlives the server.
type Backup struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Status is creating, available, failed, damaged, missing or deleting.
	Status string `json:"status"`
	// Problem says why the backup is failed, damaged or missing.
	Problem    string `json:"problem,omitempty"`
	ServerID   string `json:"server_id"`
	ServerName string `json:"server_name"`
	ProjectID  string `json:"project_id"`
	// ScheduleID names the schedule whose retention may delete the backup.
	ScheduleID string `json:"schedule_id,omitempty"`
	// Imported means that the backup was found in the store, and not made by this cloud.
	Imported bool `json:"imported"`
	// Frozen means that the guest agent had frozen the filesystems.
	Frozen bool `json:"frozen"`
	// Incremental means that only the changes since an earlier backup were read.
	Incremental bool `json:"incremental"`
	// FullReason says why the backup was not incremental.
	FullReason string `json:"full_reason,omitempty"`
	// Volumes is nil if the server had none.
	Volumes *BackupVolumes `json:"volumes,omitempty"`
	// DiskBytes is the size of the disks as the guest saw them.
	DiskBytes int64 `json:"disk_bytes"`
	BytesRead int64 `json:"bytes_read"`
	// BytesStored is what the backup added to the store.
	BytesStored int64     `json:"bytes_stored"`
	CreatedAt   time.Time `json:"created_at"`
	// VerifiedAt is when the backup was last found whole.
	VerifiedAt *time.Time `json:"verified_at,omitempty"`
	// Operation is the latest one that made, verified or deleted the backup. Lists leave it out.
	Operation *Operation `json:"operation,omitempty"`
}

// BackupVolumes names the volumes that a server had, each by its name and its id.
type BackupVolumes struct {
	Held []string `json:"held,omitempty"`
	// LeftOut lists those in Ceph, which a backup does not hold.
	LeftOut []string `json:"left_out,omitempty"`
}

// BackupOptions describe a backup to make.
type BackupOptions struct {
	// Name defaults to the server's name and the time.
	Name string `json:"name,omitempty"`
	// Wait holds the reply for up to a second, so that a quick backup has ended by then.
	Wait bool `json:"wait,omitempty"`
}

// BackupFilter narrows a list of backups. Its zero value matches all that the user may see.
type BackupFilter struct {
	// Name and Server each match a name or an id. The server may be gone.
	Name, Server       string
	ScheduleID, Status string
}

// RestoreOptions describe a restore. The zero value replaces the disks of the backup's own server.
type RestoreOptions struct {
	// Name restores to a new server. The other options need it.
	Name string `json:"name,omitempty"`
	// FlavorID defaults to the flavor that the server had, even if that is gone.
	FlavorID string `json:"flavor_id,omitempty"`
	// NetworkIDs default to the server's networks, with the default network for any that is gone.
	NetworkIDs []string `json:"network_ids,omitempty"`
	// Host is for administrators.
	Host string `json:"host,omitempty"`
	// ProjectID is for administrators. It defaults to the backup's project, or the caller's if that is unknown.
	ProjectID string `json:"project_id,omitempty"`
}

func (c *Client) changeBackup(ctx context.Context, method, path string, body any) (Backup, error) {
	reply, _, err := do[map[string]Backup](ctx, c, call{method: method, service: ferryService, path: path, body: body})
	return reply["backup"], err
}

// CreateBackup starts a backup of a server. Follow it with WaitForBackup.
func (c *Client) CreateBackup(ctx context.Context, serverID string, options BackupOptions) (Backup, error) {
	return c.changeBackup(ctx, http.MethodPost, pathOf("servers", serverID, "backups"), options)
}

// Backups lists backups, newest first. An administrator gets every project's.
func (c *Client) Backups(ctx context.Context, filter BackupFilter) ([]Backup, error) {
	query := queryOf("name", filter.Name, "server", filter.Server, "schedule", filter.ScheduleID, "status", filter.Status)
	return getAll(ctx, c, ferryService, "/backups", "backups", query, func(b Backup) string { return b.ID })
}

// Backup finds a backup by its name or id.
func (c *Client) Backup(ctx context.Context, nameOrID string) (Backup, error) {
	if isUUID(nameOrID) {
		if backup, err := c.backupByID(ctx, nameOrID); !hasStatus(err, http.StatusNotFound) {
			return backup, err
		}
	}
	var named []Backup
	var err error
	if nameOrID != "" {
		named, err = c.Backups(ctx, BackupFilter{Name: nameOrID})
	}
	if err != nil {
		return Backup{}, err
	}
	backup, err := exactlyOne("backup", nameOrID, named, func(b Backup) string { return b.ID })
	if err != nil {
		return backup, err
	}
	return c.backupByID(ctx, backup.ID)
}

func (c *Client) backupByID(ctx context.Context, id string) (Backup, error) {
	return get[Backup](ctx, c, ferryService, pathOf("backups", id), "backup", nil)
}

// VerifyBackup starts to read and check all that a backup needs. Follow it with WaitForBackup.
func (c *Client) VerifyBackup(ctx context.Context, id string) (Backup, error) {
	return c.changeBackup(ctx, http.MethodPost, pathOf("backups", id, "verify"), nil)
}

// DeleteBackup starts to delete a backup. Follow it with WaitForBackup.
func (c *Client) DeleteBackup(ctx context.Context, id string) (Backup, error) {
	return c.changeBackup(ctx, http.MethodDelete, pathOf("backups", id), nil)
}

// WaitForBackup follows a backup's operation to its end, as Wait does. It returns the backup as it was last
// seen.
func (c *Client) WaitForBackup(ctx context.Context, backup Backup, watch func(Operation)) (_ Backup, err error) {
	ended := func(latest Backup) bool {
		backup = latest
		if watch != nil && backup.Operation != nil {
			watch(*backup.Operation)
		}
		return backup.Operation == nil || backup.Operation.FinishedAt != nil
	}
	if !ended(backup) {
		_, err = poll(ctx, 100*time.Millisecond, func() (Backup, error) { return c.backupByID(ctx, backup.ID) }, ended)
	}
	switch op := backup.Operation; {
	case hasStatus(err, http.StatusNotFound) && backup.Status == "deleting":
		return backup, nil
	case err == nil && op != nil && op.Failure != "":
		err = fmt.Errorf("%s failed at %s", op.Action, op.Failure)
	}
	return backup, err
}

// RestoreBackup starts a restore. The request names the server, which may be a new one.
func (c *Client) RestoreBackup(ctx context.Context, id string, options RestoreOptions) (Request, error) {
	reply, _, err := do[map[string]Request](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("backups", id, "restore"), body: options,
	})
	return reply["restore"], err
}
