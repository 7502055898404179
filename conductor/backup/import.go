package backup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/wire"
)

const (
	importInterval  = 5 * time.Minute
	collectInterval = time.Hour
	readsAtOnce     = 8
	maxProjectID    = 64
)

var errMissing = fault.New(fault.NotFound, "the store no longer has it")

// RunStoreChecks keeps the records in step with the store, and frees the space that no backup needs, until ctx
// ends. Several conductors may do so at once.
func (s *Service) RunStoreChecks(ctx context.Context) {
	collected := time.Now()
	for pause := time.Duration(0); s.store.Configured() && backoff.Sleep(ctx, pause) == nil; pause = importInterval {
		_, err := s.compareWithStore(ctx)
		if err == nil && time.Since(collected) >= collectInterval {
			collected = time.Now()
			_, err = s.store.Collect(ctx, "")
		}
		if err := cmp.Or(s.releaseAbandoned(ctx), err); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot check the backup store", "error", err)
		}
	}
}

// Import records the backups that the store has and the database lacks. It fails if one of them cannot be read.
func (s *Service) Import(ctx context.Context, _ wire.None) error {
	if !s.store.Configured() {
		return nil
	}
	return s.inTime(ctx, func(ctx context.Context) error {
		unreadable, err := s.compareWithStore(ctx)
		if err == nil && len(unreadable) > 0 {
			return unreadable[0]
		}
		return err
	})
}

// compareWithStore imports the backups that have no record, and corrects the records that the store
// contradicts. It returns an error for each backup that it could not import.
func (s *Service) compareWithStore(ctx context.Context) (unreadable []error, err error) {
	if err := s.importing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.importing.Release(1)
	// The records are read first, so that a backup which is finished meanwhile is not taken for missing.
	records, err := db.All[backupdb.Backup](s.DB.Read(ctx).Select("id", "status", "imported", "operation_id"))
	if err != nil {
		return nil, err
	}
	ids, err := s.store.List(ctx)
	if err != nil {
		metrics.BackupStoreFailing.Set(1)
		return nil, err
	}
	metrics.BackupStoreFailing.Set(0)
	stored := map[string]bool{}
	for _, id := range ids {
		stored[id] = true
	}
	for _, record := range records {
		err = cmp.Or(err, s.correct(ctx, record, stored[record.ID]))
		delete(stored, record.ID)
	}
	unknown := slices.Sorted(maps.Keys(stored))
	failures := make([]error, len(unknown))
	var all errgroup.Group
	all.SetLimit(readsAtOnce)
	for i, id := range unknown {
		all.Go(func() error {
			if err := s.importOne(ctx, id); err != nil {
				failures[i] = fmt.Errorf("backup %s cannot be imported: %w", id, err)
			}
			return nil
		})
	}
	_ = all.Wait()
	return slices.DeleteFunc(failures, func(err error) bool { return err == nil }), cmp.Or(err, ctx.Err())
}

func (s *Service) correct(ctx context.Context, seen backupdb.Backup, stored bool) error {
	var status backupdb.Status
	var problem *fault.Error
	switch {
	case seen.Status == backupdb.Failed && stored: // Its host finished it after it had been given up.
		return s.store.Delete(ctx, seen.ID)
	case seen.Status == backupdb.Missing && stored:
		status = backupdb.Available
	case seen.Status == backupdb.Available && !stored:
		status, problem = backupdb.Missing, errMissing
	default:
		return nil
	}
	return s.DB.Tx(ctx, func(tx *gorm.DB) error {
		same, err := db.One[backupdb.Backup](db.Locked(tx).Where("id = ? AND status = ? AND operation_id = ?",
			seen.ID, seen.Status, seen.OperationID).Where("operation_id NOT IN (?)", backupdb.UnfinishedOperations(tx)), nil)
		switch {
		case err != nil || same.ID == "":
			return err
		case same.Imported && !stored: // The cloud that made it may have deleted it.
			return forget(tx, same.ID)
		}
		same.Status, same.Problem = status, problem
		return db.Update(tx, &same, "status", "problem")
	})
}

// importOne gives the backup no schedule, so that this cloud's retention never deletes it.
func (s *Service) importOne(ctx context.Context, id string) error {
	manifest, err := s.store.Read(ctx, id)
	if fault.Is(err, fault.NotFound) {
		return nil
	} else if err != nil {
		return err
	}
	d, contents := manifest.Description, contentsOf(manifest.Result, manifest.Machine, manifest.Description)
	record := backupdb.Backup{
		ID: id, ProjectID: d.ProjectID, ServerID: d.ServerID, ServerName: d.ServerName, Status: backupdb.Available,
		Name: cmp.Or(d.Name, defaultName(d.ServerName, manifest.Result.At)), Imported: true, Contents: contents,
		ChargedBytes: min(contents.BytesStored, contents.DataBytes),
		CreatedAt:    manifest.Result.At.UTC().Truncate(time.Microsecond),
	}
	err = cmp.Or(cloud.CheckName("its name", record.Name), cloud.CheckName("its server's name", d.ServerName),
		cloud.CheckText("its project", d.ProjectID, maxProjectID), cloud.CheckText("its server", d.ServerID, len(id)))
	if err != nil {
		return err
	}
	// Another conductor may have imported it meanwhile.
	return s.DB.Write(ctx, func(tx *gorm.DB) error { return db.Insert(tx, &record, nil) })
}

// releaseAbandoned ends the states that an operation has left behind by ending with no undo.
func (s *Service) releaseAbandoned(ctx context.Context) error {
	return s.DB.Tx(ctx, func(tx *gorm.DB) error {
		left := func(status backupdb.Status) *gorm.DB {
			return tx.Model(&backupdb.Backup{}).
				Where("status = ? AND operation_id NOT IN (?)", status, backupdb.UnfinishedOperations(tx))
		}
		cause := fault.New(fault.Internal, "its operation could be neither finished nor undone")
		return cmp.Or(
			left(backupdb.Creating).Updates(&backupdb.Backup{Status: backupdb.Failed, Problem: cause}).Error,
			left(backupdb.Deleting).Updates(&backupdb.Backup{Status: backupdb.Damaged, Problem: cause}).Error,
			tx.Where("operation_id NOT IN (?)", backupdb.UnfinishedOperations(tx)).Delete(&backupdb.Hold{}).Error,
		)
	})
}
