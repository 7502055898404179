// Package doctor compares the ledger, the servers, and each host's journal, domains and disk files,
// and makes the repairs that can lose nothing. Not for import by other programs.
package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Service runs the doctor's checks and repairs.
type Service struct {
	*admission.Gate
	agents  *agents.Client
	cleanup *cleanup.Service
	placer  *placement.Placer
	volumes *volume.Service
	// ownProjects is false where a Keystone keeps the projects.
	ownProjects bool
	// reconcile records the power states of a host's guests.
	reconcile func(context.Context, wire.HostReport) error
	repairs   *runner.Workflow[repairState]
	checks    []Check
}

// Check finds what is wrong with something that the hosts do not report.
type Check func(context.Context) ([]wire.Finding, error)

// AddCheck adds a check to every later examination. Call it before the conductor serves requests.
func (s *Service) AddCheck(check Check) { s.checks = append(s.checks, check) }

// New registers the workflow of repairs with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client,
	cleanups *cleanup.Service, placer *placement.Placer, cfg config.Config,
	reconcile func(context.Context, wire.HostReport) error,
) *Service {
	s := &Service{
		Gate:        gate,
		agents:      agents,
		cleanup:     cleanups,
		placer:      placer,
		ownProjects: cfg.Keystone.AuthURL == "",
		reconcile:   reconcile,
	}
	s.repairs = runner.Register(gate.Runner, s.repairWorkflow())
	return s
}

// Examine runs the checks and reports the findings. It only starts the repairs that run on hosts, so a later
// run shows their result.
func (s *Service) Examine(ctx context.Context, request wire.DoctorRequest) (wire.DoctorReport, error) {
	if !request.Caller.Admin() {
		return wire.DoctorReport{}, fault.New(fault.Forbidden, "Only an administrator may examine the cloud.")
	}
	view, err := s.collect(ctx)
	if err != nil {
		return wire.DoctorReport{}, err
	}
	found, read := check(view, s.volumes), s.DB.Read(ctx)
	if err := found.demands(read, s.placer.Scheduler(ctx)); err != nil {
		return wire.DoctorReport{}, err
	}
	if err := found.abandonedImages(read); err != nil {
		return wire.DoctorReport{}, err
	}
	if s.ownProjects {
		if err := found.ownerless(read); err != nil {
			return wire.DoctorReport{}, err
		}
	}
	for _, check := range s.checks {
		more, err := check(ctx)
		if err != nil {
			return wire.DoctorReport{}, err
		}
		for _, f := range more {
			found.findings = append(found.findings, &finding{Finding: f})
		}
	}
	findings := found.sorted()
	if err := addRepairFailures(read, findings); err != nil {
		return wire.DoctorReport{}, err
	}
	if request.Discard != "" {
		if err := s.offerDiscard(found, findings, request.Discard); err != nil {
			return wire.DoctorReport{}, err
		}
	}
	if err := s.repair(ctx, request, view, findings); err != nil {
		return wire.DoctorReport{}, err
	}
	report := wire.DoctorReport{Hosts: len(view.hosts), Servers: view.live}
	for _, f := range findings {
		report.Findings = append(report.Findings, f.Finding)
	}
	return report, nil
}

// WithoutCopies returns those of the servers that have no copy on any host. It fails if a host does not
// answer.
func (s *Service) WithoutCopies(ctx context.Context, serverIDs []string) ([]string, error) {
	hosts, err := db.All[hostdb.Host](hostdb.Query(s.DB.Read(ctx)))
	if err != nil {
		return nil, err
	}
	left := map[string]bool{}
	for _, host := range s.getInventories(ctx, hosts) {
		if host.unreachable != nil {
			return nil, fmt.Errorf("deleted servers are kept while %s cannot be examined: %w", host.Name, host.unreachable)
		}
		for _, c := range host.Copies {
			left[c.ServerID] = true
		}
	}
	return slices.DeleteFunc(serverIDs, func(id string) bool { return left[id] }), nil
}
