package lifecycle

import (
	"cmp"
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/groups"
	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// errDryRun rolls back the ports that a plan has made.
var errDryRun = fault.New(fault.Cancelled, "it is a dry run")

// Plan runs Create's checks and scheduling for one server. It stores nothing.
func (s *Service) Plan(ctx context.Context, r wire.NewServer) (plan wire.ServerPlan, err error) {
	server, request, err := s.describe(ctx, r)
	if err != nil {
		return plan, err
	}
	err = s.DB.Tx(ctx, func(tx *gorm.DB) error {
		if _, err := quotas.AdmitServers(tx, &server, 1, 1); err != nil {
			return err
		}
		if err := interfaces.GiveAll(tx, r.Caller, &server, r.Ports, r.SecurityGroups); err != nil {
			return err
		}
		nics, err := serverdb.NICsOf(tx, server.ID)
		request.Require(server.MachineWith(server.Flavor, vm.Hardware{NICs: nics}))
		if err == nil && request.Hints.Group != "" {
			err = groups.Admit(tx, r.Caller, request.Hints.Group)
		}
		return cmp.Or(err, error(errDryRun))
	})
	if errors.Is(err, errDryRun) {
		plan.Host, plan.Explanation, err = s.placer.DryRun(ctx, s.DB, request)
	}
	return plan, err
}

// Describe returns the request that Create would send to the scheduler.
func (s *Service) Describe(ctx context.Context, r wire.NewServer) (wire.Placement, error) {
	_, request, err := s.describe(ctx, r)
	return request, err
}

func (s *Service) describe(
	ctx context.Context, r wire.NewServer,
) (server serverdb.Server, request wire.Placement, err error) {
	read := s.DB.Read(ctx)
	server, err = s.draft(read, r)
	if err != nil {
		return server, request, err
	}
	machine, err := s.resolveDemands(ctx, &server, r.Placement.Hints)
	if err != nil {
		return server, request, err
	}
	request, err = placement.ForCreate(read, r.Caller, &server, r.Placement, s.cfg.Scheduler.DefaultZone)
	request.Require(machine)
	return server, request, err
}
