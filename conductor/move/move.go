package move

import (
	"cmp"
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// errNoPeer guards against a destination's answer that an earlier release stored without checking it.
var errNoPeer = fault.New(fault.Refused, "the destination named no peer to send to")

// moveState is the stored state of a move.
type moveState struct {
	endpoint.Pair
	Placement       wire.Placement `json:"placement"`
	Image           cloud.Image    `json:"image"`
	Machine         vm.Machine     `json:"machine"`
	DiskConfig      string         `json:"disk_config"`
	ShutdownTimeout time.Duration  `json:"shutdown_timeout"`
	NoForce         bool           `json:"no_force"`
	// Kept is the old copy, in a revert that keeps the guest's writes. Old is then the guest's copy.
	Kept endpoint.Endpoint `json:"kept,omitzero"`
	// OnlyVolumes means that such a revert keeps only the writes to volumes.
	OnlyVolumes bool `json:"only_volumes,omitempty"`
	// Live marks a live migration or a live resize. WasPaused means that its guest was paused when it began.
	Live      bool `json:"live,omitempty"`
	WasPaused bool `json:"was_paused,omitempty"`
	// Scripts holds the texts that the settings named when the move was admitted.
	Scripts map[string]execution.PinnedScript `json:"scripts,omitempty"`

	// The steps fill in the fields below.
	Source    wire.CopyReport       `json:"source"`
	Prepared  wire.PrepResizeResult `json:"prepared"`
	Layers    map[string]int        `json:"layers"`
	StoppedAt time.Time             `json:"stopped_at"`
	Figures   serverdb.MoveFigures  `json:"figures"`
	// Standby names the standby on the destination, until the guest has arrived. Swapped means that the copy
	// which the guest has left is its standby now.
	Standby string `json:"standby,omitempty"`
	Swapped bool   `json:"swapped,omitempty"`
	// Repinned means that Machine has hardware which the database does not have yet.
	Repinned bool         `json:"repinned,omitempty"`
	Repin    repin.Record `json:"repin,omitzero"`
	// Running is whether the guest runs once the move has ended, whether it succeeded or was undone.
	Running bool `json:"running"`
	Paused  bool `json:"paused,omitempty"`
}

type moveRun = runner.Run[moveState]

func (m *moveState) setDestination(host, zone string, generation int64) {
	m.Machine = m.Machine.InZone(zone)
	m.New.Host, m.New.Copy = host, vm.CopyID(generation, len(m.Placement.Tried)+1)
	if m.Live && m.InPlace() {
		m.New.Copy = m.Old.Copy
	}
}

func source(m *moveState) string      { return m.Old.Host }
func destination(m *moveState) string { return m.New.Host }

// preparationSteps are how every move begins. leftQueue, if set, runs when the move has its slots.
func (s *Service) preparationSteps(leftQueue func(*gorm.DB, *moveRun) error) []runner.Step[moveState] {
	return []runner.Step[moveState]{
		{Name: operation.StepSchedule, Do: s.schedule, Skip: func(m *moveState) bool { return m.New.Host != "" }},
		{Name: operation.StepQueue, Do: s.queue, Skip: func(m *moveState) bool { return m.InPlace() || m.Unqueued }},
		{Name: operation.StepCheckSource, Host: source, Do: s.checkSource, Undo: s.undoCheckSource, Begin: leftQueue},
		{Name: operation.StepPrepResize, Host: destination, Do: s.prepResize, Undo: s.undoPrepResize, End: holdStandby},
		{
			Name: operation.StepSendBase, Host: source, Do: s.sendBase,
			Skip: func(m *moveState) bool { return !m.Prepared.NeedsBase },
		},
	}
}

// moveWorkflow takes an admitted server to its destination. The source keeps a whole, bootable disk
// throughout.
func (s *Service) moveWorkflow() *runner.Workflow[moveState] {
	return &runner.Workflow[moveState]{
		Kind: operation.Resize.Kind,
		Steps: append(s.preparationSteps(nil), []runner.Step[moveState]{
			{
				Name:  operation.StepPrecopy,
				Host:  source,
				Do:    s.precopy,
				Undo:  s.undoPrecopy,
				Begin: setProgress(cloud.ResizeMigrating, cloud.Migrating),
				Skip:  func(m *moveState) bool { return m.Stacked() || !m.WasRunning },
			},
			s.beforeScript(),
			{
				Name: operation.StepResizeInstance, Host: source, Do: s.resizeInstance, Undo: s.undoResizeInstance,
				Begin: func(tx *gorm.DB, run *moveRun) error {
					return errors.Join(noteLeaving(tx, run), setProgress(cloud.ResizeMigrating, cloud.Migrating)(tx, run))
				},
			},
			{
				Name: operation.StepFinishResize, Host: destination, Do: s.finishResize, Undo: s.undoFinishResize,
				Begin: setProgress(cloud.ResizeFinish, cloud.PostMigrating), UndoOnlyIf: endpoint.NeverRanOrWrittenOff,
				End: useUpStandby,
			},
			repin.Step(destination, func(m *moveState) repin.Record { return m.Repin }),
			s.afterScript(),
		}...),
		CancelBefore: operation.StepFinishResize,
		Done:         awaitDecision,
		Undone:       s.retryOrGiveUp,
		Ended:        recordMetrics,
	}
}

// setProgress makes a step's progress visible in the server's and the move's states.
func setProgress(task cloud.TaskState, status cloud.MoveStatus) func(*gorm.DB, *moveRun) error {
	return func(tx *gorm.DB, run *moveRun) error {
		return errors.Join(admission.SetTask(tx, run.Subject(), task), run.State.record(tx, status))
	}
}

func (m *moveState) record(tx *gorm.DB, status cloud.MoveStatus) error {
	if m.Figures.Resize.Live {
		status = cmp.Or(resizeStatuses[status], status)
	}
	return db.Update(tx, &serverdb.Move{ID: m.MoveID, Status: status, Figures: m.Figures, Shared: m.Shared},
		"status", "figures", "shared")
}

func (s *Service) schedule(ctx context.Context, run *moveRun) error {
	if run.State.New.Host != "" {
		return nil
	}
	return s.placer.Place(ctx, run.State.Placement, func(offer placement.Offer) error {
		return run.Update(ctx, func(tx *gorm.DB, run *moveRun) error {
			m := &run.State
			m.setDestination(offer.Host, cmp.Or(offer.Zone, s.cfg.Scheduler.DefaultZone), run.Operation.Generation)
			if err := offer.Claim(tx, run.Subject()); err != nil {
				return err
			}
			return db.Update(tx, &serverdb.Move{ID: m.MoveID, Destination: m.New.Host, NewCopy: m.New.Copy},
				"destination", "new_copy")
		})
	})
}

func (s *Service) checkSource(ctx context.Context, run *moveRun) (err error) {
	m := &run.State
	if err := m.findStandby(s.DB.Read(ctx), run.Subject()); err != nil {
		return err
	}
	m.Source, err = agents.RunTask(ctx, s.agents, run, m.Old.Host, wire.CheckCopy, wire.CheckCopyArgs{
		CopyRef: m.Old.Ref(), Leaving: !m.InPlace(), Sizes: m.Machine.Sizes(), ToStandby: m.Standby != "",
	}, agents.UntilSilent())
	m.Figures.BytesSent += max(m.Source.Sent, 0)
	return err
}

func (s *Service) prepResize(ctx context.Context, run *moveRun) error {
	m := &run.State
	download, err := images.Grant(s.DB.Read(ctx), m.Image)
	if err != nil {
		return err
	}
	args := wire.PrepResizeArgs{
		NewCopy:  wire.NewCopy{CopyRef: m.New.Ref(), Machine: m.Machine, Download: download},
		Source:   m.Source,
		Replaces: m.Old.Copy,
		Live:     m.Live,
		Standby:  m.Standby,
	}
	if m.InPlace() {
		args.Over = m.Old.Copy
	}
	m.Prepared, err = agents.RunTask(ctx, s.agents, run, m.New.Host, wire.PrepResize, args, agents.UntilSilent())
	m.Shared = m.Prepared.Shared
	return err
}

func (s *Service) sendBase(ctx context.Context, run *moveRun) error {
	return s.send(ctx, run, wire.SendBase)
}

func (s *Service) precopy(ctx context.Context, run *moveRun) error {
	return s.send(ctx, run, wire.Precopy)
}

func (s *Service) send(ctx context.Context, run *moveRun, kind wire.TaskKind[wire.SendArgs, wire.SendResult]) error {
	m := &run.State
	if m.Prepared.Peer == nil {
		return errNoPeer
	}
	sent, err := agents.RunTask(ctx, s.agents, run, m.Old.Host, kind,
		wire.SendArgs{CopyRef: m.Old.Ref(), Peer: *m.Prepared.Peer}, agents.UntilStalled(0))
	m.Figures.BytesSent += sent.Bytes
	return m.nameDestination(err)
}

// nameDestination adds the destination's name to a refusal that the source reports. The source knows the
// other host only by its address.
func (m *moveState) nameDestination(err error) error {
	refusal, is := errors.AsType[*fault.Error](err)
	if is && refusal.Kind == fault.Refused && !m.Stacked() {
		return refusal.WithDetail("%s (the destination is %s)", refusal, m.New.Host)
	}
	return err
}

func (s *Service) resizeInstance(ctx context.Context, run *moveRun) error {
	m := &run.State
	args := wire.ResizeInstanceArgs{
		PowerOffArgs: wire.PowerOffArgs{CopyRef: m.Old.Ref(), Timeout: m.ShutdownTimeout}, NoForce: m.NoForce,
	}
	if !m.Stacked() {
		args.Peer = m.Prepared.Peer
		if args.Peer == nil {
			return errNoPeer
		}
	}
	result, err := agents.RunTask(ctx, s.agents, run, m.Old.Host,
		wire.ResizeInstance, args, agents.UntilStalled(m.ShutdownTimeout))
	if err != nil {
		return m.nameDestination(err)
	}
	m.Layers, m.StoppedAt = result.Layers, time.Now().Add(-result.Off)
	m.Figures.BytesSent += result.Bytes
	m.Figures.BytesSentOff, m.Figures.Forced = result.Bytes, result.Forced
	if m.WasRunning {
		m.Figures.Shutdown = result.Shutdown
	}
	return nil
}

func (s *Service) finishResize(ctx context.Context, run *moveRun) error {
	m := &run.State
	args := wire.FinishResizeArgs{
		RestoreArgs: wire.RestoreArgs{CopyRef: m.New.Ref(), Start: m.WasRunning}, Layers: m.Layers,
	}
	consequence := "the guest goes back to " + m.Old.Host + ", and what it may have written since is quarantined"
	var result wire.ActivateResult
	var err error
	// As in any revert of stacked copies, the host is not written off. An evacuation takes the new layers over.
	if m.OnlyVolumes && m.Stacked() {
		result, err = agents.RunTask(ctx, s.agents, run, m.New.Host, wire.FinishResize, args, agents.WaitForever())
	} else {
		result, err = endpoint.RunOrWriteOff(ctx, s.agents, run, m.New.Host, consequence, wire.FinishResize, args)
	}
	if err != nil {
		return err
	}
	if pinned := result.Hardware; pinned.Pin() != "" {
		m.Repin.Lost = m.Machine.Hardware.CPUFeaturesLostIn(pinned)
		m.Repinned = !m.Machine.Hardware.SamePin(pinned)
	}
	if m.Repinned {
		m.Machine.Hardware = result.Hardware
	}
	m.Running, m.Figures.Problem = m.WasRunning && result.Problem == "", wire.Truncate(result.Problem)
	if m.Running {
		m.Figures.Off = time.Since(m.StoppedAt)
	}
	return nil
}

func awaitDecision(tx *gorm.DB, run *moveRun) error {
	m := &run.State
	server := m.New.AsServer(run.Subject(), m.Running)
	server.VMState, server.DiskConfig, server.LaunchedAt = cloud.Resized, m.DiskConfig, new(db.Now())
	err := admission.Release(tx, server, append(endpoint.Columns(), "vm_state", "disk_config", "launched_at")...)
	if err == nil && m.Repinned {
		err = serverdb.SetHardware(tx, server.ID, m.Machine.Hardware)
	}
	// The user data need not stay in the history.
	m.Machine = vm.Machine{}
	return errors.Join(err, m.record(tx, cloud.MoveFinished))
}
