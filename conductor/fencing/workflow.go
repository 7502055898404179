package fencing

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/fencing/device"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

const (
	// maxDelay is how long past fencing.timeout a fence may still cut the power. After an outage of the
	// conductors, the reason for it may be gone.
	maxDelay = time.Minute
	// answerWait is how long an agent that was reporting gets to show that its host is not off.
	answerWait = time.Second
	// confirmations is how often the devices are asked, if heartbeats keep arriving meanwhile.
	confirmations = 3
)

// fenceState is the stored state of a fence.
type fenceState struct {
	FenceID      int64        `json:"fence_id"`
	Host         string       `json:"host"`
	Caller       cloud.Caller `json:"caller"`
	OnlyIfSilent bool         `json:"only_if_silent,omitempty"`
	// Proved means that the proof has been recorded.
	Proved bool `json:"proved,omitempty"`
}

type fenceRun = runner.Run[fenceState]

// fenceWorkflow has no undo. Only a person turns a host on again.
func (s *Service) fenceWorkflow() *runner.Workflow[fenceState] {
	host := func(f *fenceState) string { return f.Host }
	return &runner.Workflow[fenceState]{
		Kind: operation.Fence.Kind,
		Steps: []runner.Step[fenceState]{
			{Name: operation.StepCutPower, Host: host, Do: s.cutPower},
			{Name: operation.StepConfirmOff, Host: host, Do: s.confirmOff},
		},
		Undone: func(tx *gorm.DB, run *fenceRun) (bool, error) { return false, recordFailure(tx, run) },
		Ended: func(run *fenceRun) {
			outcome := fencedb.Failed
			if run.State.Proved {
				outcome = fencedb.Off
			}
			metrics.Fences.WithLabelValues(string(outcome)).Inc()
		},
	}
}

func (s *Service) cutPower(ctx context.Context, run *fenceRun) error {
	devices, err := s.devices.Of(run.State.Host)
	if err != nil {
		return err
	}
	// The update fails for a conductor that has lost its lease, which must not cut any power.
	err = run.Update(ctx, func(tx *gorm.DB, run *fenceRun) error {
		host, err := hosts.Get(tx, run.State.Host)
		switch age := time.Since(run.Operation.CreatedAt); {
		case err != nil:
			return err
		case age > s.cfg.Fencing.Timeout.Duration+maxDelay:
			return refusal("it was asked for %s ago, which is too long ago to cut the power now", age.Round(time.Second))
		case run.State.OnlyIfSilent && host.Alive:
			return refusal("its agent is reporting again")
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.log.WarnContext(ctx, "cutting a host's power", "host", run.State.Host)
	return onEach(devices, func(d device.Device) error { return d.Off(ctx) })
}

var errHeardFrom = errors.New("a heartbeat has arrived")

func (s *Service) confirmOff(ctx context.Context, run *fenceRun) error {
	if run.State.Proved {
		return nil
	}
	for range confirmations {
		if err := s.tryToProve(ctx, run); !errors.Is(err, errHeardFrom) {
			return err
		}
	}
	return refusal("its devices say that it is off, but its agent is still heard from; they may be another machine's")
}

// tryToProve asks every device for its status. It records the proof only if all say "off", and nothing has
// come from the host since before they were asked. A heartbeat that was merely late passes at the next try.
func (s *Service) tryToProve(ctx context.Context, run *fenceRun) error {
	before, hostErr := hosts.Get(s.db.Read(ctx), run.State.Host)
	devices, err := s.devices.Of(run.State.Host)
	if hostErr != nil {
		return hostErr
	} else if err != nil {
		return err
	}
	err = onEach(devices, func(d device.Device) error {
		on, err := d.IsOn(ctx)
		if err == nil && on {
			return errors.New("it says that the power is still on")
		}
		return err
	})
	if err != nil {
		return err
	}
	// A device that is another machine's says "off" too, and the host's next heartbeat may be seconds away.
	if before.Alive && s.answers(ctx, before.Name) {
		return errHeardFrom
	}
	var names []string
	for _, d := range devices {
		names = append(names, d.Name)
	}
	return run.Update(ctx, func(tx *gorm.DB, run *fenceRun) error {
		host, err := hosts.Get(db.Locked(tx), run.State.Host)
		if err != nil {
			return err
		} else if host.AliveUntil != before.AliveUntil {
			return errHeardFrom
		}
		run.State.Proved = true
		return errors.Join(fencedb.RecordProof(tx, &host, run.State.FenceID, names),
			audit.Record(tx, run.State.Caller, "fence.off", host.Name, "confirmed by "+strings.Join(names, ", ")))
	})
}

func (s *Service) answers(ctx context.Context, host string) bool {
	ctx, cancel := context.WithTimeout(ctx, min(answerWait, s.cfg.Conductor.ServiceDownTime.Duration/10))
	defer cancel()
	_, err := agents.Ask(ctx, s.agents, host, wire.HostUptime, wire.None{})
	return !fault.Is(err, fault.Unavailable)
}

// onEach uses all the devices at once, and names those that fail.
func onEach(devices []device.Device, use func(device.Device) error) error {
	failures := make([]error, len(devices))
	var all sync.WaitGroup
	for i, d := range devices {
		all.Go(func() { failures[i] = use(d) })
	}
	all.Wait()
	var problems []string
	for i, err := range failures {
		if err != nil {
			problems = append(problems, "device "+devices[i].Name+": "+err.Error())
		}
	}
	if len(problems) > 0 {
		return refusal("%s", strings.Join(problems, "; "))
	}
	return nil
}

func recordFailure(tx *gorm.DB, run *fenceRun) error {
	if run.State.Proved {
		return nil
	}
	cause := run.Operation.Failure.Cause
	entry := audit.NewEntry(run.State.Caller)
	entry.Action, entry.Subject, entry.Outcome, entry.Reason = "fence.off", run.State.Host, audit.Failed, cause.Error()
	return errors.Join(db.Update(tx, &fencedb.Fence{ID: run.State.FenceID, Problem: cause}, "problem"),
		audit.Save(tx, &entry))
}
