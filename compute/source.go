package compute

import (
	"context"
	"crypto/rand"
	"os"
	"slices"
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// Pre-copy stops when the rest is small, or did not shrink enough in the last round, or after so many rounds.
const (
	smallRest = 4 << 20
	minShrink = 0.75
	maxRounds = 12
)

// checkCopy finds, while the guest still runs, whatever would keep its copy from booting.
func (j *job) checkCopy(ctx context.Context, ref wire.CheckCopyArgs) (wire.CopyReport, error) {
	report := wire.CopyReport{Sizes: map[string]int64{}}
	guest, err := j.guest(ctx)
	if err != nil {
		return report, err
	}
	c, err := j.requireCopy(ref.Copy)
	if err == nil && (ref.Leaving || ref.Sizes != nil) {
		err = j.requireMovable(ctx, c.ID, ref.Sizes)
	}
	if err != nil {
		return report, err
	}
	if c.hasCachedBase() {
		err = j.bases.Verify(ctx, c.Machine.Base)
	} else if path := c.Adopted.Base.Path; path != "" {
		err = j.bases.VerifyOutside(ctx, c.Machine.Base, path)
	}
	if err != nil {
		return report, err
	}
	chains, err := j.chains(c)
	if err != nil {
		return report, err
	}
	dir := j.dir(c)
	for disk, top := range c.Tops {
		if report.Sizes[disk], err = dir.Size(top); err != nil {
			return report, err
		}
		if lowest := chains[disk].Files[0]; lowest.Format == cloud.Raw { // the destination converts it, and holds both for a while
			bytes, _ := layers.Allocated(lowest)
			report.Bytes += bytes
		}
		// The tables of a file in use cannot be checked; QEMU marks its header if it meets damage.
		if dir.Layer(top).Format == cloud.Qcow2 && chains[disk].Linked() && (!slices.Contains(guest.Files, dir.Join(top)) || !guest.Running) {
			if err := j.Disks.Check(ctx, dir.Join(top)); err != nil {
				return report, err
			}
		}
	}
	if err := j.recordTops(c, nil); err != nil { // another copy's layers may be put over these next
		return report, err
	}
	// Without its nonce the directory is taken for one that is not shared, which costs only a copy.
	// No other host could see an adopted disk there.
	if nonce := rand.Text(); ref.Leaving && !c.hasFilesElsewhere() && os.WriteFile(dir.Join(layers.NonceName), []byte(nonce), 0o644) == nil {
		report.Dir, report.Tops, report.Nonce = c.Dir, c.Tops, nonce
	}
	bytes, err := allocated(chains)
	report.Bytes += bytes
	return report, err
}

func (j *job) sendBase(ctx context.Context, args wire.SendArgs) (wire.SendResult, error) {
	c, _, err := j.load(ctx, args.Copy)
	if err != nil {
		return wire.SendResult{}, err
	}
	s := j.newShipment(args.Peer)
	err = s.send(ctx, []parcel{{baseName, j.dir(c).Base.Path}})
	return s.SendResult, err
}

// precopy freezes the disks under new layers and sends the frozen ones, round after round. There is
// always one round, so that the destination has rebased and grown the overlay before the guest stops.
func (j *job) precopy(ctx context.Context, args wire.SendArgs) (wire.SendResult, error) {
	s := j.newShipment(args.Peer)
	if !j.cfg.Transfer.Precopy {
		return s.SendResult, nil
	}
	var lastRest int64
	for round := 0; ; round++ {
		c, running, err := j.load(ctx, args.Copy)
		if err != nil || !running {
			return s.SendResult, err
		}
		if _, err := s.sendLayers(ctx, c, 1); err != nil {
			return s.SendResult, err
		}
		var tops []virt.File
		for _, top := range c.Tops {
			tops = append(tops, j.dir(c).Layer(top))
		}
		rest, err := layers.Allocated(tops...)
		if err != nil {
			return s.SendResult, err
		}
		if !worthAnotherRound(round, rest, lastRest) {
			return s.SendResult, nil
		}
		lastRest = rest
		if err := j.freeze(ctx, c); err != nil {
			return s.SendResult, err
		}
	}
}

func worthAnotherRound(roundsDone int, rest, lastRest int64) bool {
	return roundsDone == 0 || roundsDone < maxRounds && rest > smallRest && float64(rest) <= minShrink*float64(lastRest)
}

func (s *server) freeze(ctx context.Context, c diskCopy) error {
	dir := s.dir(c)
	over, next := map[string]string{}, map[string]string{}
	for disk, top := range c.Tops {
		name, err := dir.NextName(disk)
		if err != nil {
			return err
		}
		over[dir.Join(top)], next[disk] = dir.Join(name), name
	}
	if err := s.recordTops(c, next); err != nil {
		return err
	}
	return s.Hypervisor.SnapshotDisks(ctx, s.id, over)
}

// resizeInstance seals the copy before the guest stops, so that nothing but a recorded undo or
// revert starts it here again.
func (j *job) resizeInstance(ctx context.Context, args wire.ResizeInstanceArgs) (wire.ResizeInstanceResult, error) {
	var departed wire.ResizeInstanceResult
	c, running, err := j.load(ctx, args.Copy)
	if err == nil && !c.Sealed { // the copy may have taken hours since the guest was last looked at
		err = j.requireUnchanged(ctx, c)
	}
	if err != nil {
		return departed, err
	}
	began := time.Now()
	err = j.updateCopy(&c, func(c *diskCopy) { c.Sealed, c.MayHaveRun, c.StopBy = true, false, began.Add(args.Timeout) })
	if err != nil {
		return departed, err
	}
	stopped := began
	if running {
		if stopped, err = j.stopForMove(ctx, &c, args); err != nil {
			return departed, err
		}
	}
	if c.hasTPM() { // swtpm has written its last once libvirt knows that the guest is off
		if _, err := j.guest(ctx); err != nil {
			return departed, err
		}
		if err := j.saveTPM(ctx, c); err != nil {
			return departed, err
		}
	}
	if args.Peer != nil {
		s := j.newShipment(*args.Peer)
		if departed.Layers, err = s.sendLayers(ctx, c, 0); err != nil {
			return departed, err
		}
		departed.SendResult = s.SendResult
	} else if _, err := j.guest(ctx); err != nil {
		// The guest will start on these very files, so libvirt must first have given them back to their owner.
		return departed, err
	}
	departed.Shutdown, departed.Off, departed.Forced = stopped.Sub(began), time.Since(stopped), c.Forced
	return departed, nil
}

func (j *job) stopForMove(ctx context.Context, c *diskCopy, args wire.ResizeInstanceArgs) (stopped time.Time, err error) {
	if stopped, err = virt.ShutDown(ctx, j.Hypervisor, j.id, c.StopBy); !stopped.IsZero() || err != nil {
		return stopped, err
	}
	if args.NoForce {
		return stopped, fault.New(fault.Conflict, "the guest did not shut down within %s, and its power was not to be cut", args.Timeout)
	}
	if err := j.updateCopy(c, func(c *diskCopy) { c.Forced = true }); err != nil {
		return stopped, err
	}
	return time.Now(), j.Hypervisor.Kill(ctx, j.id)
}
