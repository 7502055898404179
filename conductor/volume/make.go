package volume

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Make gives its data to a volume or a snapshot that the run holds. A local one ends on host, or anywhere if that is
// "". If the source lies among a server's files, that server must be the run's subject. Make is safe to repeat, and
// to call for several volumes in one step. It needs no undo but Release.
func Make[S any](ctx context.Context, s *Service, run *runner.Run[S], id, host string) error {
	v, err := volumedb.Find(s.DB.Read(ctx), id)
	if err == nil && !v.HasData() && v.Next.Host == "" {
		err = change(ctx, run, &v, func(tx *gorm.DB, v *volumedb.Volume) error { return s.place(tx, v, host) })
	}
	if err == nil && !v.HasData() {
		err = conclude(ctx, s, run, &v, s.fill(ctx, run, &v))
	}
	if err != nil || host == "" {
		return err
	}
	return Bring(ctx, s, run, id, host)
}

// change commits a change to a volume together with its run, which gives the next task a fence of its own.
func change[S any](
	ctx context.Context, run *runner.Run[S], v *volumedb.Volume, fn func(*gorm.DB, *volumedb.Volume) error,
) error {
	var changed volumedb.Volume
	err := run.Update(ctx, func(tx *gorm.DB, _ *runner.Run[S]) (err error) {
		if changed, err = Lock(tx, v.ID); err != nil {
			return err
		}
		return fn(tx, &changed)
	})
	if err == nil {
		*v = changed
	}
	return err
}

// conclude uses a volume's planned copy or drops it, as the outcome of its tasks says.
func conclude[S any](ctx context.Context, s *Service, run *runner.Run[S], v *volumedb.Volume, outcome error) error {
	if outcome == nil {
		return change(ctx, run, v, s.UseNext)
	} else if fault.Is(outcome, fault.Unavailable) {
		return outcome
	}
	return cmp.Or(change(ctx, run, v, s.DropNext), outcome)
}

// source is what a volume is being made from, if anything. Host and Copy are its server's if it lies there.
type source struct {
	volumedb.Volume
	host, serverCopy string
}

func sourceOf(query *gorm.DB, v *volumedb.Volume) (from source, err error) {
	if v.CopyingFrom == "" {
		return from, nil
	}
	from.Volume, err = volumedb.Find(query, v.CopyingFrom)
	if from.host = from.Host; err != nil || !from.InServer() {
		return from, err
	}
	server, err := db.One[serverdb.Server](query.Select("host", "copy").Where("id = ?", from.ServerID), db.ErrNoRow)
	from.host, from.serverCopy = server.Host, server.Copy
	return from, err
}

// place chooses the host that makes a volume, and claims the room for a local one. That is the host of a local
// source, else near if it can, else the best.
func (s *Service) place(tx *gorm.DB, v *volumedb.Volume, near string) error {
	from, err := sourceOf(tx, v)
	if err != nil {
		return err
	}
	host := from.host
	switch {
	case host != "":
		err = RequireHost(tx, &from.Volume, "copy", host, v.Backend)
	case !v.IsLocal():
		host, err = RBDHost(tx, near)
	case near != "" && RequireHost(tx, v, "make", near, from.Backend) == nil:
		host = near
	case v.ZoneRequested:
		host, err = s.claimBest(tx, v, v.Zone, needs(from.Backend))
	default:
		host, err = s.claimBest(tx, v, "", needs(from.Backend))
	}
	if err != nil {
		return err
	} else if v.IsLocal() {
		return cmp.Or(s.TakeRoom(tx, v, host), s.PlanCopy(tx, v, v.Backend, host), s.followZone(tx, v, host),
			volumedb.Update(tx, v, "zone"))
	} else if v.IsSnapshot {
		return s.setNext(tx, v, volumedb.Location{
			Backend: v.Backend, Host: host, Image: cloud.RBDSnapshot(from.Image, v.ID),
		})
	}
	return s.PlanCopy(tx, v, v.Backend, host)
}

// fill has the planned copy made.
func (s *Service) fill(ctx context.Context, step agents.Step, v *volumedb.Volume) error {
	read := s.DB.Read(ctx)
	from, err := sourceOf(read, v)
	if err != nil {
		return err
	}
	args := wire.CreateVolumeArgs{SizedVolume: wire.SizedVolume{Volume: NextRef(v), Bytes: v.Bytes()}, Base: v.Base}
	if from.InServer() {
		disk := wire.DiskRef{CopyRef: wire.CopyRef{Copy: from.serverCopy}, Disk: from.Disk}
		_, err = agents.RunTask(ctx, s.agents, step, v.Next.Host, wire.CopyAttachedVolume,
			wire.CopyAttachedArgs{DiskRef: disk, To: args.SizedVolume}, agents.WaitForever())
		return err
	}
	if from.ID != "" {
		args.Source = RefOf(&from.Volume)
	} else if v.Base.SHA256 != "" {
		if args.Download, err = images.Grant(read, cloud.Image{ID: v.ImageMetadata["image_id"], Base: v.Base}); err != nil {
			return err
		}
	}
	task := wire.CreateVolume
	if v.IsSnapshot {
		task = wire.SnapshotVolume
	}
	_, err = agents.RunTask(ctx, s.agents, Step(step, v), v.Next.Host, task, args, agents.UntilSilent())
	return err
}

// Bring moves a local volume or snapshot that the run holds to a host, if it lies outside any server on another. It
// is safe to repeat, and to call for several volumes in one step. It needs no undo but Release: the volume is whole
// on one of the two hosts.
func Bring[S any](ctx context.Context, s *Service, run *runner.Run[S], id, host string) error {
	v, err := volumedb.Find(s.DB.Read(ctx), id)
	if err != nil || v.Host == "" || v.Host == host {
		return err
	}
	if v.Next.Host != host {
		err := change(ctx, run, &v, func(tx *gorm.DB, v *volumedb.Volume) error { return s.PlanMove(tx, v, host) })
		if err != nil {
			return err
		}
	}
	if !v.NextSent {
		if err := s.send(ctx, Step(run, &v), &v); err != nil {
			return conclude(ctx, s, run, &v, err)
		}
		err := change(ctx, run, &v, func(tx *gorm.DB, v *volumedb.Volume) error {
			v.NextSent = true
			return volumedb.Update(tx, v, "next_sent")
		})
		if err != nil {
			return err
		}
	}
	_, err = agents.RunTask(ctx, s.agents, quiet{Step(run, &v)}, host, wire.AcceptVolume, NextRef(&v),
		agents.UntilSilent())
	return conclude(ctx, s, run, &v, err)
}

// PlanMove claims a locked volume's room on the host that Bring is to take it to. An admission calls it to refuse
// early.
func (s *Service) PlanMove(tx *gorm.DB, v *volumedb.Volume, host string) error {
	if err := RequireHost(tx, v, "move", v.Host); err != nil {
		return err
	}
	return cmp.Or(s.PlanCopy(tx, v, v.Backend, host), s.TakeRoom(tx, v, host))
}

func (s *Service) send(ctx context.Context, step agents.Step, v *volumedb.Volume) error {
	peer, err := agents.RunTask(ctx, s.agents, quiet{step}, v.Next.Host, wire.ExpectVolume,
		wire.SizedVolume{Volume: NextRef(v), Bytes: v.Bytes()}, agents.UntilSilent())
	if err == nil {
		_, err = agents.RunTask(ctx, s.agents, step, v.Host, wire.SendVolume,
			wire.SendVolumeArgs{Volume: RefOf(v), Peer: peer}, agents.UntilSilent())
	}
	return err
}

// quiet keeps a task that moves no data from replacing the step's count of bytes.
type quiet struct{ agents.Step }

func (quiet) SetFinalProgress(wire.Progress) {}
