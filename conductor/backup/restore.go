package backup

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ferry/ferry/catalog/backups"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/rebuild"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Restore admits a restore over the backup's server, or to a new one.
func (s *Service) Restore(ctx context.Context, r wire.RestoreRequest) error {
	backup, err := backups.Get(s.DB.Read(ctx), r.Caller, r.ID)
	if err := cmp.Or(err, s.requireStore(), requireWhole(backup)); err != nil {
		return err
	}
	var manifest backupstore.Manifest
	err = s.inTime(ctx, func(ctx context.Context) (err error) {
		manifest, err = s.store.Read(ctx, backup.ID)
		return err
	})
	if fault.Is(err, fault.NotFound) {
		return refuse(backup, "restored", errMissing.Message)
	} else if err != nil {
		return err
	}
	manifest.Description.Image.Base = manifest.Machine.Base
	hold := func(req *admission.Request) error {
		backup, err := backups.Get(db.Locked(req.Tx), r.Caller, r.ID)
		if err := cmp.Or(err, requireWhole(backup)); err != nil {
			return err
		}
		return req.Tx.Create(&backupdb.Hold{BackupID: backup.ID, OperationID: req.Operation.ID}).Error
	}
	if r.NewServer != nil {
		return s.lifecycles.CreateFromBackup(ctx, r.Caller, *r.NewServer, manifest, hold)
	}
	server, err := servers.Get(s.DB.Read(ctx), r.Caller, backup.ServerID)
	if fault.Is(err, fault.NotFound) || err == nil && server.ProjectID != backup.ProjectID {
		return refuse(backup, "restored over its server", "that is gone. Give a name, to restore it to a new server")
	} else if err != nil {
		return err
	}
	return s.rebuilds.Restore(ctx, rebuild.Restoration{
		ServerRequest: wire.ServerRequest{Caller: r.Caller, ServerID: server.ID}, Image: manifest.Description.Image,
		Copy: wire.NewCopy{Machine: manifest.Machine, Backup: backup.ID}, Admitted: hold,
	})
}

func requireWhole(backup backupdb.Backup) error {
	switch backup.Status {
	case backupdb.Available:
		return nil
	case backupdb.Damaged, backupdb.Missing:
		return refuse(backup, "restored", fmt.Sprintf("it is %s (%s). If the store has been repaired, verify it again",
			backup.Status, backup.Problem.Message))
	}
	return refuse(backup, "restored", "its status is "+string(backup.Status))
}
