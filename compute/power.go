package compute

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// activate makes a copy the guest, and starts it if asked.
func (s *server) activate(ctx context.Context, copyID string, start bool) error {
	if err := s.install(ctx, copyID, start); err != nil {
		return err
	}
	c, _ := s.findCopy(copyID)
	if err := s.markGuest(c); err != nil {
		s.log.WarnContext(ctx, "no other host could take this server's disks over", "server", s.id, "error", err)
	}
	return nil
}

func (s *server) install(ctx context.Context, copyID string, start bool) error {
	guest, err := s.guest(ctx)
	if err != nil || guest.Running && guest.Copy == copyID {
		return err
	}
	c, err := s.requireCopy(copyID)
	switch {
	case err != nil:
		return err
	case guest.Running:
		return fmt.Errorf("copy %s of the server is running here", guest.Copy)
	case c.Sealed:
		return fault.New(fault.Conflict, "this copy of the server is sealed, because another may be running")
	}
	if err := errors.Join(s.link(ctx, c), s.inheritSides(ctx, c, true), s.recordTops(c, nil)); err != nil {
		return err
	}
	if guest.Copy != copyID || c.Machine.Hardware.Definition == "" {
		err = s.defineAnew(ctx, c)
	} else if s.dir(c).Pulling() { // the definition lists each disk's layers, and may have dropped those that an unfinished pull still needs
		err = s.define(ctx, c)
	} else if start {
		err = s.refit(ctx, c)
	}
	if err != nil || !start {
		return err
	}
	return s.start(ctx, c)
}

// start records first that the guest may have run, and takes that back only if it surely has not.
func (s *server) start(ctx context.Context, c diskCopy) error {
	ranBefore := c.MayHaveRun
	if err := s.updateCopy(&c, func(c *diskCopy) { c.MayHaveRun, c.BootID = true, s.bootID }); err != nil {
		return err
	}
	began := time.Now()
	err := s.Hypervisor.Start(ctx, s.id)
	if err == nil {
		s.lastStart.Store(int64(time.Since(began)))
	}
	if err != nil && !fault.Is(err, fault.Unavailable) && !ranBefore {
		if journalErr := s.updateCopy(&c, func(c *diskCopy) { c.MayHaveRun = false }); journalErr != nil {
			return journalErr
		}
	}
	return err
}

// takenOver is the result of a task that hands the guest to a copy. It is a failure only if the guest
// has surely not run there, since the conductor then goes back to the other copy and would lose its writes.
func (s *server) takenOver(copyID string, err error) (wire.ActivateResult, error) {
	c, _ := s.findCopy(copyID)
	arrived := wire.ActivateResult{Hardware: c.Machine.Hardware}
	if err != nil && c.MayHaveRun && !fault.Is(err, fault.Unavailable) {
		arrived.Problem, err = err.Error(), nil
	}
	return arrived, err
}

func (j *job) powerOn(ctx context.Context, ref wire.CopyRef) (vm.Hardware, error) {
	err := j.activate(ctx, ref.Copy, true)
	c, _ := j.findCopy(ref.Copy)
	return c.Machine.Hardware, err
}

func (j *job) powerOff(ctx context.Context, args wire.PowerOffArgs) error {
	_, running, err := j.load(ctx, args.Copy)
	if err != nil {
		return j.killIfHung(ctx, err)
	}
	if running {
		stopped, err := virt.ShutDown(ctx, j.Hypervisor, j.id, time.Now().Add(args.Timeout))
		if err == nil && stopped.IsZero() {
			j.log.WarnContext(ctx, "cutting the power of a guest that has not shut down", "server", j.id, "timeout", args.Timeout)
			err = j.Hypervisor.Kill(ctx, j.id)
		}
		if err != nil {
			return err
		}
	}
	// This is the second chance for layers that could not be merged while the guest ran.
	if err := j.fold(ctx, args.Copy); err != nil {
		j.log.WarnContext(ctx, "the disk keeps its layers", "server", j.id, "error", err)
	}
	return nil
}

// killIfHung is the way out for a guest that is to stop, when a call hangs on its QEMU. The task is then tried again.
func (j *job) killIfHung(ctx context.Context, cause error) error {
	if hung, _ := errors.AsType[virt.HungError](cause); !hung.OnGuest || j.Hypervisor.Kill(ctx, j.id) != nil {
		return cause
	}
	j.log.WarnContext(ctx, "cut the power of a guest whose QEMU hung", "server", j.id, "reason", cause)
	return fault.From(cause)
}

func (j *job) halt(ctx context.Context, ref wire.CopyRef) error {
	if _, known := j.findCopy(ref.Copy); !known {
		return nil
	}
	c, running, err := j.load(ctx, ref.Copy)
	if err != nil {
		return err
	}
	if err := j.updateCopy(&c, func(c *diskCopy) { c.Sealed, c.MayHaveRun = true, false }); err != nil || !running {
		return err
	}
	return j.Hypervisor.Kill(ctx, j.id)
}

func (j *job) unseal(ctx context.Context, args wire.RestoreArgs) error {
	c, running, err := j.load(ctx, args.Copy)
	if err != nil {
		return err
	} else if c.Quarantined {
		return fault.New(fault.Conflict, "this copy of the server is quarantined")
	}
	// A guest that has heard the power button is on its way down, and has to get there to be started again.
	if running {
		if _, err := virt.ShutDown(ctx, j.Hypervisor, j.id, c.StopBy); err != nil {
			return err
		}
	}
	if err := j.updateCopy(&c, func(c *diskCopy) { c.Sealed, c.StopBy, c.Forced = false, time.Time{}, false }); err != nil {
		return err
	}
	return j.activate(ctx, args.Copy, args.Start)
}
