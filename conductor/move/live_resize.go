package move

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// resizeStatuses turns the statuses of a live migration into those that clients expect of a resize.
var resizeStatuses = map[cloud.MoveStatus]cloud.MoveStatus{
	cloud.LivePreparing: cloud.PreMigrating, cloud.LiveRunning: cloud.Migrating,
}

func wantsLiveResize(server *serverdb.Server) (bool, error) {
	value := server.Metadata[cloud.LiveResizeKey]
	wanted, known := demand.Truth(cmp.Or(strings.TrimSpace(value), "false"))
	if !known {
		return false, fault.New(fault.Invalid, "The server's metadata has %s=%.40q, which is neither true nor false.",
			cloud.LiveResizeKey, value)
	}
	return wanted, nil
}

// preferLive calls fn with a live resize if the server's metadata asks for one. If that is refused, or was not
// asked for, it calls fn with the draft as it is.
func (s *Service) preferLive(ctx context.Context, cold *draft, fn func(*draft) error) error {
	if !cold.wantsLive {
		return fn(cold)
	} else if !cold.Running {
		cold.Figures.Resize.WhyCold = "The server is not running."
		return fn(cold)
	}
	request := cold.request
	request.Live, request.NoForce = true, false
	live, err := s.draft(ctx, request)
	if err == nil && live != nil {
		err = fn(live)
	}
	if !fault.Is(err, fault.Conflict) && !fault.Is(err, fault.NoHost) {
		return err
	}
	cold.Figures.Resize.WhyCold = fault.From(err).For(false)
	return fn(cold)
}

func errNotLive(serverID, why string) error {
	return fault.New(fault.Conflict, "Instance %s cannot be resized live: %s.", serverID, why)
}

// planLiveResize turns a plan into one for a guest that migrates, if it must, at its old size. It claims the larger
// of the two sizes, since the guest may be slow to shrink and a revert needs the old one.
func (s *Service) planLiveResize(req *admission.Request, d *draft) error {
	server, needed := &req.Server, wire.TaskCapabilities(string(wire.HotPlug))
	source, err := req.RequireHost(operation.LiveResize)
	if err != nil {
		return err
	}
	d.resized = d.Machine
	d.Machine, err = serverdb.MachineOf(req.Tx, server, server.Flavor)
	why := d.Machine.WhyRestart(d.resized)
	switch {
	case err != nil:
		return err
	case len(hosttrait.Missing(needed, source.Facts.Offers)) > 0:
		why = "its host's agent is too old"
	case d.Machine.Hardware.Adopted != nil:
		why, _ = d.Machine.WhyNoHeadroom()
	}
	if why != "" {
		return errNotLive(server.ID, why)
	}
	d.Figures.Resize = serverdb.ResizeFigures{Live: true, GrowFilesystem: d.request.GrowFilesystem}
	d.New.Holds = d.New.Holds.Max(d.Old.Holds)
	d.Placement.Needs, d.Placement.Traits = d.New.Holds, hosttrait.Set(slices.Concat(d.Placement.Traits, needed))
	if d.Placement.Source.Stay != wire.StayNever {
		d.Placement.Source.Stay = wire.StayPrefer
	}
	d.whyStay = WhyNotLive(server, source)
	return nil
}

// checkLiveResize asks the guest's host. A guest that cannot migrate can still grow where it is.
func (s *Service) checkLiveResize(ctx context.Context, d *draft) error {
	id, host := d.request.ServerID, d.Old.Host
	check, err := agents.Ask(ctx, s.agents, host, wire.CheckLiveResize, wire.LiveResizeQuery{
		CopyQuery: copyQuery(id, d.Old.Copy), Machine: d.resized, GrowFilesystem: d.request.GrowFilesystem,
	})
	if err != nil || check.Refusal != "" {
		return cmp.Or(err, errNotLive(id, wire.Truncate(check.Refusal)))
	}
	d.whyStay = cmp.Or(d.whyStay, s.Blockers(ctx, host, []string{id})[id])
	if d.whyStay == "" {
		return nil
	} else if cmp.Or(d.Placement.Host, host) != host || d.Placement.Source.Stay == wire.StayNever {
		return errNotLive(id, "it would have to change host, and "+d.whyStay)
	}
	d.Placement.Host = host
	return nil
}

// explain says why only the server's own host was considered.
func (d *draft) explain(err error) error {
	if d.whyStay == "" || !fault.Is(err, fault.NoHost) {
		return err
	}
	refusal := *fault.From(err)
	why := ". It cannot migrate live to another, since " + d.whyStay + "."
	refusal.Message += why
	if refusal.Detail != "" {
		refusal.Detail += why
	}
	return &refusal
}

// liveResizeWorkflow is a live migration, unless the guest stays on its host, and then one more step. A guest that
// has migrated stays on its new host if that step fails.
func (s *Service) liveResizeWorkflow() *runner.Workflow[moveState] {
	w := s.liveWorkflow()
	w.Kind, w.Done = operation.LiveResize.Kind, awaitDecision
	for i, step := range w.Steps {
		w.Steps[i].Skip = func(m *moveState) bool { return m.InPlace() || step.Skip != nil && step.Skip(m) }
	}
	w.Steps = append(w.Steps, runner.Step[moveState]{
		Name: operation.StepHotPlug, Host: destination, Do: s.resizeGuest, Undo: s.undoResizeGuest,
		Begin: func(tx *gorm.DB, run *moveRun) error {
			// The resize is in place from here on, so no step of the migration is undone.
			m := &run.State
			m.Old.Host, m.Old.Copy = m.New.Host, m.New.Copy
			return setProgress(cloud.ResizeFinish, cloud.PostMigrating)(tx, run)
		},
		End: func(tx *gorm.DB, run *moveRun) error { return run.State.Repin.Store(tx, run.Subject()) },
	})
	return w
}

// hotPlug runs the task, and notes in the figures what the guest has afterwards.
func (s *Service) hotPlug(
	ctx context.Context, step agents.Step, host string, args wire.HotPlugArgs, figures *serverdb.ResizeFigures,
) (wire.HotPlugResult, error) {
	result, err := agents.RunTask(ctx, s.agents, step, host,
		wire.HotPlug, args, agents.UntilStalled(args.ShutdownTimeout))
	if err == nil {
		figures.Has, figures.Online, figures.Problem = result.Has, result.Online, wire.Truncate(result.Problem)
		figures.Restarted = figures.Restarted || result.Restarted
	}
	return result, err
}

func (s *Service) resizeGuest(ctx context.Context, run *moveRun) error {
	m := &run.State
	args := wire.HotPlugArgs{CopyRef: m.New.Ref(), Size: vm.ComputeOf(m.New.Flavor), AllowMore: true}
	result, err := s.hotPlug(ctx, run, m.New.Host, args, &m.Figures.Resize)
	if err != nil {
		return err
	}
	m.Running, m.Repin.Pinned = result.Running, result.Hardware
	if !result.Defined {
		return fault.New(fault.Conflict, "%s", m.Figures.Resize.Problem)
	}
	return nil
}

// undoResizeGuest lets the resize stand if the guest keeps a part of it, because its claim must then stay.
func (s *Service) undoResizeGuest(ctx context.Context, run *moveRun) error {
	m := &run.State
	args := wire.HotPlugArgs{CopyRef: m.Old.Ref(), Size: vm.ComputeOf(m.Old.Flavor)}
	result, err := s.hotPlug(ctx, run, m.Old.Host, args, &m.Figures.Resize)
	if err != nil {
		return err
	}
	m.Running, m.Repin.Pinned = result.Running, vm.Hardware{}
	if result.Has.Within(args.Size) {
		return nil
	}
	m.Figures.Resize.Problem = "the guest has neither taken the new size nor gone back to the old one: it has " +
		result.Has.String()
	return runner.ErrTookEffect
}
