package standby

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/snapshot"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// verifyState is the stored state of a verification.
type verifyState struct {
	Host    string                  `json:"host"`
	Copy    string                  `json:"copy"`
	Standby string                  `json:"standby"`
	Result  *wire.StandbyComparison `json:"result,omitempty"`
}

type verifyRun = runner.Run[verifyState]

// Verify admits a comparison of the standby with the guest's disks.
func (s *Service) Verify(ctx context.Context, request wire.ServerRequest) error {
	return s.Admit(ctx, request, func(req *admission.Request) error {
		op, server := operation.VerifyStandby, &req.Server
		if err := req.Require(op); err != nil {
			return err
		}
		standby, err := standbydb.Whole(req.Tx, server)
		if err != nil {
			return err
		} else if standby.Copy == "" {
			return fault.New(fault.Conflict,
				"Instance %s has no whole standby to verify. `ferry server protect` waits until it has one.", server.ID)
		} else if _, err := req.RequireUp(op, "standby's host", standby.Host); err != nil {
			return fault.New(fault.Conflict, "%s", fault.From(err).For(false))
		}
		return admission.StartInBackground(req, s.verify, op,
			verifyState{Host: server.Host, Copy: server.Copy, Standby: standby.Copy})
	})
}

func (s *Service) verifyWorkflow() *runner.Workflow[verifyState] {
	return &runner.Workflow[verifyState]{
		Kind: operation.VerifyStandby.Kind,
		Steps: []runner.Step[verifyState]{{
			Name: operation.StepVerifyStandby, Host: func(v *verifyState) string { return v.Host }, Do: s.compare,
		}},
		Done:   recordComparison,
		Undone: func(tx *gorm.DB, run *verifyRun) (bool, error) { return false, recordComparison(tx, run) },
	}
}

// runComparison tries again while the two hosts are not in touch, as after the restart of either's agent. It
// gives up after the time in which a host would count as down.
func (s *Service) runComparison(ctx context.Context, run *verifyRun) (wire.StandbyComparison, error) {
	delay := backoff.Delay{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	var failingSince time.Time
	for {
		result, err := agents.RunTask(ctx, s.agents, run, run.State.Host, wire.VerifyStandby,
			wire.CopyRef{Copy: run.State.Copy}, agents.UntilSilent())
		failingSince = cmp.Or(failingSince, time.Now())
		mayPass := fault.Is(err, fault.Conflict) || fault.Is(err, fault.Refused)
		if !mayPass || time.Since(failingSince) > s.cfg.Conductor.ServiceDownTime.Duration {
			return result, err
		}
		run.Report(ctx, wire.Progress{}, fault.From(err))
		// The update raises the fence, or the agent would only repeat its answer.
		if err := cmp.Or(delay.Wait(ctx), run.Update(ctx, func(*gorm.DB, *verifyRun) error { return nil })); err != nil {
			return result, err
		}
	}
}

func (s *Service) compare(ctx context.Context, run *verifyRun) error {
	result, err := s.runComparison(ctx, run)
	if err != nil {
		return err
	} else if min(result.Compared, result.Repaired) < 0 || len(result.BadSnapshots) > snapshot.MaxPerServer ||
		slices.ContainsFunc(result.BadSnapshots, func(id string) bool { return uuid.Validate(id) != nil }) {
		return fault.New(fault.Internal, "the answer made no sense")
	}
	run.State.Result = &result
	if len(result.BadSnapshots) > 0 {
		return fault.New(fault.Conflict, "the standby differs in %s, so a new one is made",
			english.Plural(len(result.BadSnapshots), "snapshot", ""))
	} else if result.Repaired > 0 {
		return fault.New(fault.Conflict, "%s of the standby differed from the guest's disks, and has been sent again",
			humanize.IBytes(uint64(result.Repaired)))
	}
	return nil
}

func recordComparison(tx *gorm.DB, run *verifyRun) error {
	v := &run.State
	if v.Result == nil {
		return nil
	}
	// The standby may have been replaced or given up meanwhile.
	standby, err := standbydb.Of(db.Locked(tx), run.Subject())
	if err != nil || standby.Copy != v.Standby {
		return err
	} else if len(v.Result.BadSnapshots) > 0 {
		standby.Spoiled = "differs in a snapshot"
		err = db.Update(tx, &standby, "spoiled")
	}
	return cmp.Or(err, db.Update(tx, &standbydb.Protection{ServerID: run.Subject(), Comparison: v.Result}, "comparison"))
}
