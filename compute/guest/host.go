// Package guest works on a host's guests through the hypervisor: it defines, starts, stops, merges and
// removes them, and keeps the journal in step. Not for import by other programs.
package guest

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/health"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/build"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// Options are what a Host needs.
type Options struct {
	Hypervisor virt.Hypervisor
	// Pool is nil on a host without Ceph.
	Pool    virt.Pool
	Journal *journal.Journal
	Store   *disks.Store
	Health  *health.Checker
	// RevokeTicket ends the transfers into a copy that is being removed.
	RevokeTicket func(ticket string)
	// BootID names the host's present boot, and StatePath is the agent's state directory.
	BootID, StatePath string
	LiveResize        config.LiveResize
	// Simulated is true if the guests are simulated, and so have no network on which they could be probed.
	Simulated bool
	Log       *slog.Logger
}

// Host has the guests of one host.
type Host struct {
	Options
	// Capabilities lists the agent's capabilities. Set it before calling any method.
	Capabilities []hosttrait.Trait

	cpu cpuHistory
	// lastStart is how long the latest start of a guest took.
	lastStart atomic.Int64
	// savingTPM has a mutex for each server, so that an older state of its TPM is never written over a newer
	// one.
	savingTPM sync.Map
	// restraining has a mutex for each server, which is held by whoever sets or releases its restraints.
	restraining sync.Map
}

// NewHost returns a host.
func NewHost(options Options) *Host {
	return &Host{Options: options, cpu: cpuHistory{path: filepath.Join(options.StatePath, "cpu-features.json")}}
}

// Describe says what the host offers to guests: what its hypervisor offers, the CPU features that an update
// has withdrawn, and the agent's capabilities.
func (h *Host) Describe(ctx context.Context, freshness virt.Freshness) (virt.Host, error) {
	host, err := h.Hypervisor.Describe(ctx, freshness)
	if err != nil {
		return host, err
	}
	facts := &host.Facts
	if withdrawn := h.withdrawnFeatures(ctx, host); len(withdrawn) > 0 {
		facts.Withdrawn = withdrawn
	}
	if h.Pool != nil {
		facts.Offers, facts.RBDPool = append(slices.Clip(facts.Offers), hosttrait.OfferRBD), h.Pool.Name()
	}
	facts.Offers = hosttrait.Set(slices.Concat(facts.Offers, hosttrait.CPU.All(facts.Withdrawn), h.Capabilities))
	facts.AgentVersion = build.Version()
	return host, nil
}

// StartTime is how long the latest start of a guest took, or a typical figure if none has been timed.
func (h *Host) StartTime() time.Duration {
	const typical = 500 * time.Millisecond
	return cmp.Or(time.Duration(h.lastStart.Load()), typical)
}

// ResumeAfterIOError resumes the guests that a full disk has paused, once there is free space again.
func (h *Host) ResumeAfterIOError(ctx context.Context) {
	if h.Store.IsFull(ctx) {
		h.Log.Warn("the disk is full; guests that write are paused until there is room", "path", h.Store.Instances)
		return
	}
	err := h.Hypervisor.ResumeAfterIOError(ctx)
	if err != nil && !fault.Is(err, fault.Unavailable) && ctx.Err() == nil {
		h.Log.Warn("cannot resume a paused guest", "error", err)
	}
}

// Handlers lists the tasks that this package carries out.
func (h *Host) Handlers() []tasks.Handler {
	open := h.ForTask
	return append(h.simpleHandlers(),
		tasks.Method(wire.Spawn, open, (*Guest).spawn, "the host could not build the server"),
		tasks.Method(wire.PowerOn, open, (*Guest).powerOn, "the host could not start the guest").BesideBackground(),
		tasks.Action(wire.PowerOff, open, (*Guest).powerOff, "the host could not stop the guest").BesideBackground(),
		tasks.Method(wire.PlugInterface, open, (*Guest).plugInterface, "the host could not plug the interface in"),
		tasks.Action(wire.UnplugInterface, open, (*Guest).unplugInterface, "the host could not unplug the interface"),
		tasks.Method(wire.HotPlug, open, (*Guest).hotPlug, "the host could not resize the guest"),
		tasks.Method(wire.GrowDisks, open, (*Guest).growDisks, "the host could not grow the disks"),
		tasks.Action(wire.GrowFilesystem, open, (*Guest).growFilesystem, "the guest could not grow its filesystem"),
		tasks.Action(wire.Halt, open, (*Guest).halt, "the host could not stop the guest"),
		Activation(wire.Restore, h, (*Guest).restore, "the host could not bring the guest back"),
		Activation(wire.Promote, h, (*Guest).promote, "the host could not start the guest from its standby"),
		tasks.Action(wire.Merge, open, (*Guest).merge, "the disk's layers could not be merged").Yields(),
		tasks.Action(wire.Discard, open, (*Guest).Discard, "the host could not delete its copy"),
		tasks.Action(wire.Retire, open, (*Guest).retire, "the host could not put its copy away"),
		tasks.Action(wire.Preserve, open, (*Guest).preserve, "the host could not keep the newer disk"),
		tasks.Action(wire.Destroy, open, (*Guest).destroy, "the host could not remove the server"),
		tasks.Method(wire.Adopt, open, (*Guest).adopt, "the host could not adopt the domain"),
		tasks.Action(wire.Disown, open, (*Guest).disown, "the host could not give the domain back"),
	)
}
