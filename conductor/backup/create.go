package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// keptFailures is how many records of a server's earlier failed backups a new backup leaves.
const keptFailures = 3

// quickBackup is how long a reply may wait for its backup to end.
const quickBackup = time.Second

// createState is the stored state of a backup that is being made.
type createState struct {
	ID     string `json:"id"`
	Host   string `json:"host"`
	Copy   string `json:"copy"`
	Parent string `json:"parent,omitempty"`
	// Sent means that the host may have written to the store.
	Sent     bool              `json:"sent,omitempty"`
	Contents backupdb.Contents `json:"contents,omitzero"`
}

type createRun = runner.Run[createState]

// Create admits a backup. A server's lock does not prevent one, since it changes nothing.
func (s *Service) Create(ctx context.Context, r wire.NewBackup) error {
	err := s.AdmitEvenLocked(ctx, r.ServerRequest, func(req *admission.Request) error {
		return s.admit(req, backupdb.Backup{ID: r.ID, Name: r.Name})
	})
	if err == nil && r.Wait {
		s.await(ctx, r.ID)
	}
	return err
}

// await returns when a backup that this conductor runs has ended, or has turned out not to be quick.
func (s *Service) await(ctx context.Context, id string) {
	for timeout := time.After(min(quickBackup, s.replyTimeout)); ; {
		ended := s.Runner.NextEnd()
		creating, err := db.Exists[backupdb.Backup](s.DB.Read(ctx).Where("id = ? AND status = ?", id, backupdb.Creating))
		if err != nil || !creating {
			return
		}
		select {
		case <-ended:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (s *Service) admit(req *admission.Request, backup backupdb.Backup) error {
	server, tx := &req.Server, req.Tx
	if err := cmp.Or(s.requireStore(), req.Require(operation.Backup)); err != nil {
		return err
	}
	if err := cmp.Or(requireLocalDisks(tx, server), quotas.AdmitBackup(tx, server.ProjectID)); err != nil {
		return err
	}
	parent, err := db.One[backupdb.Backup](newestFirst(tx, server.ID, backupdb.Available).Select("id"), nil)
	if err != nil {
		return err
	}
	state := createState{ID: backup.ID, Host: server.Host, Copy: server.Copy, Parent: parent.ID}
	if err := admission.StartInBackground(req, s.create, operation.Backup, state); err != nil {
		return err
	}
	backup.ProjectID, backup.ServerID, backup.ServerName = server.ProjectID, server.ID, server.Name
	backup.Status, backup.OperationID, backup.CreatedAt = backupdb.Creating, req.Operation.ID, db.Now()
	if backup.Name == "" {
		backup.Name, err = freeName(tx, backup)
	}
	return cmp.Or(err, tx.Create(&backup).Error, forgetOldFailures(tx, server.ID))
}

func newestFirst(query *gorm.DB, serverID string, status backupdb.Status) *gorm.DB {
	return query.Model(&backupdb.Backup{}).Where("server_id = ? AND status = ?", serverID, status).
		Order("created_at DESC, ordinal DESC")
}

// defaultName leaves room for the number that freeName may add.
func defaultName(server string, at time.Time) string {
	const maxServerPart = 200
	return fmt.Sprintf("%.*s-%s", maxServerPart, server, at.UTC().Format("20060102-150405"))
}

// freeName numbers the default names of a server's backups that begin in the same second.
func freeName(tx *gorm.DB, backup backupdb.Backup) (string, error) {
	var taken []string
	err := tx.Model(&backupdb.Backup{}).
		Where("server_id = ? AND created_at >= ?", backup.ServerID, backup.CreatedAt.Truncate(time.Second)).
		Pluck("name", &taken).Error
	first := defaultName(backup.ServerName, backup.CreatedAt)
	name := first
	for n := 2; slices.Contains(taken, name); n++ {
		name = fmt.Sprint(first, "-", n)
	}
	return name, err
}

func forgetOldFailures(tx *gorm.DB, serverID string) error {
	var ids []string
	err := newestFirst(tx, serverID, backupdb.Failed).Pluck("id", &ids).Error
	if err != nil || len(ids) <= keptFailures {
		return err
	}
	return tx.Where("id IN ?", ids[keptFailures:]).Delete(&backupdb.Backup{}).Error
}

func (s *Service) createWorkflow() *runner.Workflow[createState] {
	return &runner.Workflow[createState]{
		Kind: operation.Backup.Kind,
		Steps: []runner.Step[createState]{{
			Name: operation.StepStoreDisks, Host: func(c *createState) string { return c.Host },
			Do: s.storeDisks, Undo: s.discard,
		}},
		Done: func(tx *gorm.DB, run *createRun) error {
			return cmp.Or(recordContents(tx, run.State.ID, run.State.Contents), settleDue(tx, run.State.ID, nil))
		},
		Undone: func(tx *gorm.DB, run *createRun) (bool, error) {
			failed := backupdb.Backup{ID: run.State.ID, Status: backupdb.Failed, Problem: run.Operation.Failure.Cause}
			return false, cmp.Or(db.Update(tx, &failed, "status", "problem"), settleDue(tx, failed.ID, failed.Problem))
		},
		Ended: func(run *createRun) {
			s.wake.Send()
			if run.Operation.State != operationdb.Done {
				metrics.Backups.WithLabelValues("failed").Inc()
				return
			}
			metrics.Backups.WithLabelValues("done").Inc()
			metrics.BackupBytes.WithLabelValues("read").Add(float64(run.State.Contents.BytesRead))
			metrics.BackupBytes.WithLabelValues("stored").Add(float64(run.State.Contents.BytesStored))
		},
	}
}

func (s *Service) storeDisks(ctx context.Context, run *createRun) error {
	c, read := &run.State, s.DB.Read(ctx)
	backup, backupErr := db.One[backupdb.Backup](read.Where("id = ?", c.ID), db.ErrNoRow)
	server, err := db.One[serverdb.Server](read.Where("id = ?", run.Subject()), db.ErrNoRow)
	machine, machineErr := serverdb.MachineOf(read, &server, server.Flavor)
	description, describeErr := describe(read, backup, server, machine)
	if err := cmp.Or(backupErr, err, machineErr, describeErr); err != nil {
		return err
	}
	if err := s.store.Check(ctx); err != nil {
		return err
	}
	c.Sent = true
	args := wire.BackupArgs{CopyRef: wire.CopyRef{Copy: c.Copy}, ID: c.ID, Parent: c.Parent, Description: description}
	result, err := agents.RunTask(ctx, s.agents, run, c.Host, wire.MakeBackup, args, agents.UntilSilent())
	c.Contents = contentsOf(result, machine, description)
	return err
}

// describe leaves out the user data. It has done its work on the disks, and must not run on them again.
func describe(
	read *gorm.DB, backup backupdb.Backup, server serverdb.Server, machine vm.Machine,
) (_ wire.BackupDescription, err error) {
	volumes, volumesErr := describeVolumes(read, server.ID, machine)
	image := server.Image
	image.Properties, err = serverdb.Properties(read, image.PropertySet, image.Properties)
	image.PropertySet, server.Flavor.SnapshotGiB = "", 0
	return wire.BackupDescription{
		Name: backup.Name, Schedule: backup.ScheduleID,
		ServerID: server.ID, ServerName: server.Name, ProjectID: server.ProjectID, UserID: server.UserID,
		Flavor: server.Flavor, Image: image, Metadata: server.Metadata, Tags: server.Tags,
		KeyName: server.KeyName, PublicKey: server.PublicKey, Volumes: volumes,
	}, cmp.Or(volumesErr, err)
}

func contentsOf(result wire.BackupResult, machine vm.Machine, d wire.BackupDescription) backupdb.Contents {
	c := backupdb.Contents{
		Frozen: result.Frozen, Incremental: result.Incremental, FullReason: wire.Truncate(result.WhyFull),
		DataBytes: max(result.DataBytes, 0), BytesRead: max(result.BytesRead, 0), BytesStored: max(result.BytesStored, 0),
	}
	c.Volumes, c.VolumesLeftOut = labelsOf(d.Volumes)
	for _, bytes := range machine.Sizes() {
		c.DiskBytes += bytes
	}
	return c
}

// discard does not wait for a store that is down, because that would keep the server busy. The regular check
// of the store removes what is left.
func (s *Service) discard(ctx context.Context, run *createRun) error {
	if !run.State.Sent {
		return nil
	}
	err := s.store.Delete(ctx, run.State.ID)
	if err == nil {
		_, err = s.store.Collect(ctx, run.Subject())
	}
	return runner.Tolerate(err)
}
