// Package fencing powers hosts off through their fence devices, records the proof, and checks the devices.
// Not for import by other programs.
package fencing

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/fencing/device"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

const (
	// fencesKept is how many of a host's fences stay on record. The audit log has the older ones.
	fencesKept = 100
	// pollInterval is how soon Wait notices the end of a fence that another conductor has run.
	pollInterval = 250 * time.Millisecond
)

// Service admits and runs fences, and checks fence devices.
type Service struct {
	db       *db.DB
	runner   *runner.Runner
	agents   *agents.Client
	devices  *device.Catalog
	cfg      config.Config
	log      *slog.Logger
	workflow *runner.Workflow[fenceState]
	// asked carries the doctor's requests for fresh checks. Each channel is closed once they are made.
	asked chan chan struct{}
}

// New registers the workflow with the runner.
func New(database *db.DB, r *runner.Runner, agents *agents.Client, cfg config.Config, log *slog.Logger) *Service {
	s := &Service{
		db: database, runner: r, agents: agents, devices: device.NewCatalog(cfg.Fencing), cfg: cfg, log: log,
		asked: make(chan chan struct{}),
	}
	s.workflow = runner.Register(r, s.fenceWorkflow())
	return s
}

// Request asks for a host's power to be cut.
type Request struct {
	Host   string
	Caller cloud.Caller
	Reason string
	// OnlyIfSilent makes the fence fail, with no power cut, if the host's agent is reporting by then.
	OnlyIfSilent bool
}

// RequireDevice returns a fault that says why, unless this conductor can read the host's fence devices.
func (s *Service) RequireDevice(host string) error {
	_, err := s.devices.Of(host)
	return err
}

// Admit starts the fence that an administrator has asked for, and returns its id.
func (s *Service) Admit(ctx context.Context, r wire.HostFenceRequest) (id int64, err error) {
	if !r.Caller.Admin() {
		return 0, fault.New(fault.Forbidden, "Only an administrator may fence a host.")
	}
	err = s.db.Tx(ctx, func(tx *gorm.DB) error {
		if _, err := hosts.Get(db.Locked(tx), r.Host); err != nil {
			return err
		}
		// A request that arrives twice must not cut the power of a host that has been turned on again.
		fence, err := db.One[fencedb.Fence](tx.Where("host = ? AND request_id = ? AND request_id <> ''",
			r.Host, requestid.From(ctx)), nil)
		if err == nil && fence.ID == 0 {
			fence, err = s.Start(tx, Request{Host: r.Host, Caller: r.Caller, Reason: r.Reason})
		}
		id = fence.ID
		return err
	})
	s.runner.Wake()
	return id, err
}

// Start stores a fence in the caller's transaction, or returns the host's fence that is under way. Wait runs
// it at once. Without that call, some conductor runs it at its next sweep.
func (s *Service) Start(tx *gorm.DB, r Request) (fencedb.Fence, error) {
	host, err := hosts.Get(db.Locked(tx), r.Host)
	if err != nil {
		return fencedb.Fence{}, err
	}
	fence, err := fencedb.Latest(tx, host.Name)
	if err != nil || fence.State() == fencedb.Running {
		return fence, err
	}
	if err := s.RequireDevice(host.Name); err != nil {
		return fencedb.Fence{}, err
	}
	fence = fencedb.Fence{
		Host: host.Name, AskedBy: cmp.Or(r.Caller.Name(), "ferry"), Reason: r.Reason,
		RequestID: requestid.From(tx.Statement.Context), UnderWay: true,
	}
	if err := tx.Create(&fence).Error; err != nil {
		return fence, err
	}
	op, err := runner.Start(tx, s.runner, s.workflow, operationdb.Operation{
		Action: operation.Fence.Action, Subject: host.Name, RequestID: fence.RequestID,
		UserID: r.Caller.UserID, ProjectID: r.Caller.ProjectID,
	}, fenceState{FenceID: fence.ID, Host: host.Name, Caller: r.Caller, OnlyIfSilent: r.OnlyIfSilent})
	if err != nil {
		return fence, err
	}
	fence.OperationID = op.ID
	return fence, errors.Join(
		db.Update(tx, &fence, "operation_id"),
		// With no lease, the operation is taken by the next sweep.
		db.Update(tx, &operationdb.Operation{ID: op.ID}, "lease_until"),
		audit.Record(tx, r.Caller, "fence.start", host.Name, r.Reason),
		prune(tx, host.Name, host.FenceID),
	)
}

func prune(tx *gorm.DB, host string, proofID int64) error {
	old, err := db.One[fencedb.Fence](tx.Select("id").Where("host = ?", host).Order("id DESC").Offset(fencesKept), nil)
	if err != nil || old.ID == 0 {
		return err
	}
	return tx.Where("host = ? AND id <= ? AND id <> ?", host, old.ID, proofID).Delete(&fencedb.Fence{}).Error
}

// Wait returns a fence once it is no longer running.
func (s *Service) Wait(ctx context.Context, id int64) (fencedb.Fence, error) {
	s.runner.Wake()
	for {
		ended := s.runner.NextEnd()
		fence, err := fencedb.Get(s.db.Read(ctx), id)
		if err != nil || fence.State() != fencedb.Running {
			return fence, err
		}
		select {
		case <-ended:
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return fence, ctx.Err()
		}
	}
}

// refusal returns a fault whose cause only administrators read, since failover may show it to a server's owner.
func refusal(format string, args ...any) *fault.Error {
	return fault.New(fault.Conflict, "the host could not be fenced").WithDetail(format, args...)
}
