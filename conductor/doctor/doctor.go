// Package doctor compares the ledger, the servers, and each host's journal, domains and disk files,
// and makes the repairs that can lose nothing. Not for import by other programs.
package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/tidy"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Service examines the cloud.
type Service struct {
	*admission.Gate
	agents   *agents.Client
	tidy     *tidy.Service
	networks networks.Catalog
	placer   *placement.Placer
	// ownProjects is false where a Keystone keeps the projects.
	ownProjects bool
	// reconcile records the power states of a host's guests.
	reconcile func(context.Context, wire.HostReport) error
	mending   *runner.Workflow[mending]
}

// New registers the workflow of repairs with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, tidy *tidy.Service, placer *placement.Placer, cfg config.Config,
	reconcile func(context.Context, wire.HostReport) error,
) *Service {
	s := &Service{
		Gate: gate, agents: agents, tidy: tidy, placer: placer, networks: networks.New(cfg.Network), ownProjects: cfg.Keystone.AuthURL == "", reconcile: reconcile,
	}
	s.mending = runner.Register(gate.Runner, s.mendingWorkflow())
	return s
}

// Examine reports what it finds. Repairs on hosts are only begun; a later examination shows their result.
func (s *Service) Examine(ctx context.Context, request wire.Examination) (wire.Diagnosis, error) {
	if !request.Caller.Admin() {
		return wire.Diagnosis{}, fault.New(fault.Forbidden, "Only an administrator may examine the cloud.")
	}
	view, err := s.look(ctx)
	if err != nil {
		return wire.Diagnosis{}, err
	}
	verdict, read := judge(view), s.DB.Read(ctx)
	if err := verdict.demands(read, s.placer.Scheduler(ctx)); err != nil {
		return wire.Diagnosis{}, err
	}
	if s.ownProjects {
		if err := verdict.ownerless(read); err != nil {
			return wire.Diagnosis{}, err
		}
	}
	findings := verdict.sorted()
	if err := addRepairFailures(read, findings); err != nil {
		return wire.Diagnosis{}, err
	}
	if request.Discard != "" {
		if err := offerDiscard(view, findings, request.Discard); err != nil {
			return wire.Diagnosis{}, err
		}
	}
	if err := s.repair(ctx, request, view, findings); err != nil {
		return wire.Diagnosis{}, err
	}
	diagnosis := wire.Diagnosis{Hosts: len(view.hosts), Servers: view.live}
	for _, f := range findings {
		diagnosis.Findings = append(diagnosis.Findings, f.Finding)
	}
	return diagnosis, nil
}

// Traceless returns those of the servers of which no host has a copy. It fails if a host cannot say.
func (s *Service) Traceless(ctx context.Context, serverIDs []string) ([]string, error) {
	hosts, err := db.All[db.Host](db.Hosts(s.DB.Read(ctx)))
	if err != nil {
		return nil, err
	}
	left := map[string]bool{}
	for _, host := range s.takeStock(ctx, hosts) {
		if host.silence != nil {
			return nil, fmt.Errorf("deleted servers are kept while %s cannot be examined: %w", host.Name, host.silence)
		}
		for _, c := range host.Copies {
			left[c.ServerID] = true
		}
	}
	return slices.DeleteFunc(serverIDs, func(id string) bool { return left[id] }), nil
}
