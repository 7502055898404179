package wire

import (
	"cmp"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// The API sends these requests about backups to a conductor.
const (
	CreateBackup  Method[NewBackup, None]      = "create_backup"
	VerifyBackup  Method[BackupRequest, None]  = "verify_backup"
	DeleteBackup  Method[BackupRequest, None]  = "delete_backup"
	RestoreBackup Method[RestoreRequest, None] = "restore_backup"
	// ImportBackups records the backups that the store has and the database lacks.
	ImportBackups Method[None, None] = "import_backups"

	CreateBackupSchedule Method[BackupSchedule, None] = "create_backup_schedule"
	UpdateBackupSchedule Method[BackupSchedule, None] = "update_backup_schedule"
	RunBackupSchedule    Method[BackupRequest, None]  = "run_backup_schedule"
	DeleteBackupSchedule Method[BackupRequest, None]  = "delete_backup_schedule"
)

const (
	maxRestoreNetworks = 16
	maxTimeZoneLength  = 64
	// MaxKept is the highest count in a Retention.
	MaxKept = 1000
)

// NewBackup asks for a backup of a server.
type NewBackup struct {
	ServerRequest
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Wait holds the reply for a moment, in case the backup ends by then.
	Wait bool `json:"wait,omitempty"`
}

// Validate implements Validator.
func (b NewBackup) Validate() error {
	return cmp.Or(b.ServerRequest.Validate(), cloud.CheckName("name", cmp.Or(b.Name, "default")))
}

// BackupRequest names a backup or a schedule.
type BackupRequest struct {
	Caller cloud.Caller `json:"caller"`
	ID     string       `json:"id"`
}

// Validate implements Validator.
func (r BackupRequest) Validate() error { return checkShort("the id", r.ID) }

// RestoreRequest asks for a restore over the backup's server, or to NewServer if that is set.
type RestoreRequest struct {
	BackupRequest
	NewServer *RestoredServer `json:"new_server,omitempty"`
}

// RestoredServer describes a server to make from a backup. Without a FlavorID or NetworkIDs, it gets the
// backup's.
type RestoredServer struct {
	ID         string   `json:"id"`
	Name       string   `json:"name"`
	ProjectID  string   `json:"project_id"`
	FlavorID   string   `json:"flavor_id,omitempty"`
	NetworkIDs []string `json:"network_ids,omitempty"`
	Host       string   `json:"host,omitempty"`
}

// Validate implements Validator.
func (r RestoreRequest) Validate() error {
	s, err := r.NewServer, r.BackupRequest.Validate()
	if s == nil {
		return err
	}
	if len(s.NetworkIDs) > maxRestoreNetworks {
		return fault.New(fault.Invalid, "A restore may name at most %d networks.", maxRestoreNetworks)
	}
	for _, id := range s.NetworkIDs {
		err = cmp.Or(err, cloud.CheckName("a network's id", id))
	}
	return cmp.Or(err, cloud.CheckName("name", s.Name), checkShort("flavor_id", s.FlavorID), checkShort("host", s.Host))
}

// BackupSchedule describes a schedule for a server, for a tag, or with neither for the whole project.
type BackupSchedule struct {
	BackupRequest
	Name string `json:"name"`
	// ProjectID is "" for the project of the server, the schedule or else the caller.
	ProjectID string    `json:"project_id,omitempty"`
	ServerID  string    `json:"server_id,omitempty"`
	Tag       string    `json:"tag,omitempty"`
	Cron      string    `json:"cron"`
	TimeZone  string    `json:"time_zone,omitempty"`
	Keep      Retention `json:"keep"`
}

// Retention says which of a schedule's backups of each server are kept: the Last so many, and the newest of
// each of so many days, weeks and months. The zero value keeps them all.
type Retention struct {
	Last    int64 `json:"last,omitempty"`
	Daily   int64 `json:"daily,omitempty"`
	Weekly  int64 `json:"weekly,omitempty"`
	Monthly int64 `json:"monthly,omitempty"`
}

// Validate implements Validator.
func (s BackupSchedule) Validate() (err error) {
	k := s.Keep
	switch {
	case min(k.Last, k.Daily, k.Weekly, k.Monthly) < 0 || max(k.Last, k.Daily, k.Weekly, k.Monthly) > MaxKept:
		return fault.New(fault.Invalid, "Each count of backups to keep must be between 0 and %d.", MaxKept)
	case s.Tag != "" && s.ServerID != "":
		return fault.New(fault.Invalid, "A schedule is for a server or for a tag, and not for both.")
	case s.Tag != "":
		_, err = TagSet([]string{s.Tag})
	}
	return cmp.Or(err, s.BackupRequest.Validate(), cloud.CheckName("name", s.Name), checkShort("server_id", s.ServerID),
		checkShort("cron", s.Cron), cloud.CheckText("time_zone", s.TimeZone, maxTimeZoneLength))
}
