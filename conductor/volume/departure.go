package volume

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/wire"
)

// TakeOut gives each of some local volumes a copy outside its server, whose guest it stops for good. The run must
// hold them and have that server as its subject. TakenOut records the copies. It needs no undo but Release, since the
// server's copy keeps its disks.
func TakeOut[S any](ctx context.Context, s *Service, run *runner.Run[S], ids []string, from endpoint.Endpoint) error {
	for _, id := range ids {
		v := volumedb.Volume{Stored: volumedb.Stored{ID: id}}
		err := change(ctx, run, &v, func(tx *gorm.DB, v *volumedb.Volume) error {
			if v.Next.Copy != "" {
				return nil
			}
			return s.PlanCopy(tx, v, v.Backend, from.Host)
		})
		if err != nil {
			return err
		}
		args := wire.ReleaseVolumeArgs{
			DiskRef: wire.DiskRef{CopyRef: from.Ref(), Disk: v.Disk}, To: NextRef(&v), Final: true,
		}
		_, err = agents.RunTask(ctx, s.agents, run, from.Host, wire.ReleaseVolume, args, agents.UntilSilent())
		if err != nil {
			return err
		}
	}
	return nil
}

// TakenOut records that TakeOut has succeeded. The volumes stay attached and held.
func (s *Service) TakenOut(tx *gorm.DB, serverID string, ids []string) error {
	return eachWithServer(tx, serverID, func(server *serverdb.Server, v *volumedb.Volume) error {
		if !slices.Contains(ids, v.ID) {
			return nil
		}
		return s.Released(tx, server, v)
	})
}

// Dispose detaches and releases a locked volume or snapshot that no guest has any more, and deletes it if asked. One
// that never got its data is always deleted.
func (s *Service) Dispose(tx *gorm.DB, v *volumedb.Volume, remove bool) error {
	if v.ServerID != "" {
		if err := Free(tx, v); err != nil {
			return err
		}
	}
	switch err := s.Release(tx, v, nil); {
	case err != nil:
		return err
	case !v.HasData():
		return forget(tx, v)
	case remove:
		return s.StartDeletion(tx, v)
	}
	return nil
}

// DeleteWithServer deletes the row of a locked volume whose data goes with its server's files.
func DeleteWithServer(tx *gorm.DB, v *volumedb.Volume) error { return forget(tx, v) }
