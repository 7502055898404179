package lifecycle

import (
	"context"
	"errors"
	"slices"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// systemCaller is the caller of the operations that Ferry starts by itself.
var systemCaller = cloud.Caller{Roles: []string{cloud.RoleAdmin}}

// Reconcile brings the power state of a host's idle servers in line with the host's report. A guest that its
// host's reboot stopped is started again, and one that stopped by itself shows as SHUTOFF.
func (s *Service) Reconcile(ctx context.Context, report wire.HostReport) error {
	idle, err := db.All[serverdb.Server](s.DB.Read(ctx).Select("id", "running", "generation").
		Where("host = ? AND vm_state IN ? AND operation_id = 0", report.Name,
			[]cloud.VMState{cloud.Active, cloud.Stopped, cloud.Paused, cloud.Resized, cloud.Rescued}))
	for _, server := range idle {
		if server.Running != slices.Contains(report.Running, server.ID) {
			err = errors.Join(err, s.reconcile(requestid.With(ctx, requestid.New()), report.Name, server))
		}
	}
	return err
}

// reconcile asks the agent again, since the report may be older than the server's last operation. The answer
// is used only if no operation has begun since the server was read.
func (s *Service) reconcile(ctx context.Context, host string, seen serverdb.Server) error {
	power, err := agents.Ask(ctx, s.agents, host, wire.InspectGuest, wire.GuestQuery{ServerID: seen.ID})
	if err != nil || power.Running == seen.Running {
		return err
	}
	return s.Admit(ctx, wire.ServerRequest{Caller: systemCaller, ServerID: seen.ID}, func(req *admission.Request) error {
		switch {
		case req.Server.Generation != seen.Generation:
			return nil
		case req.Server.Running && power.HostRebooted:
			return s.startPower(req, operation.Start)
		}
		return finishPower(req.Tx, seen.ID, req.Server.VMState, power.Running)
	})
}
