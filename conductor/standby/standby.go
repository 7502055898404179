// Package standby keeps a standby for each protected server. It places, replaces and drops standbys in the
// database, and the agents fetch their part in them from there. Not for import by other programs.
package standby

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits the requests about standbys, and looks after them.
type Service struct {
	*admission.Gate
	agents *agents.Client
	placer *placement.Placer
	cfg    config.Config
	log    *slog.Logger
	verify *runner.Workflow[verifyState]
	wake   wakeup.Signal
}

// New registers the workflow of verifications with the gate's runner.
func New(
	gate *admission.Gate, agents *agents.Client, placer *placement.Placer, cfg config.Config, log *slog.Logger,
) *Service {
	s := &Service{Gate: gate, agents: agents, placer: placer, cfg: cfg, log: log, wake: wakeup.New()}
	s.verify = runner.Register(gate.Runner, s.verifyWorkflow())
	return s
}

// Protect places a standby before it answers, so that a server which no host can protect is refused. A server
// that has one keeps it, unless the request names another host.
func (s *Service) Protect(ctx context.Context, request wire.ProtectRequest) error {
	var server serverdb.Server
	var has standbydb.Standby
	var place wire.Placement
	err := s.Preview(ctx, request.ServerRequest, func(req *admission.Request) (err error) {
		source, err := requireProtectable(req, request.Host)
		if err != nil {
			return err
		}
		server = req.Server
		if has, err = standbydb.Of(req.Tx, server.ID); err != nil {
			return err
		}
		place, err = placement.ForStandby(req.Tx, &server, source.ZoneOr(s.cfg.Scheduler.DefaultZone))
		place.Host = request.Host
		return err
	})
	if err != nil || server.ID == "" {
		return err
	}
	admit := func(offer *placement.Offer) error {
		return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error {
			if err := cmp.Or(req.Require(operation.Protect), endpoint.RequireUnchanged(&req.Server, server.Generation),
				quotas.AdmitProtection(req.Tx, &req.Server), standbydb.Protect(req.Tx, server.ID)); err != nil {
				return err
			}
			now, err := standbydb.Of(req.Tx, server.ID)
			if err == nil && offer != nil && !satisfies(now, &server, request.Host) {
				err = s.replace(req.Tx, &req.Server, *offer, place.Zone)
			}
			// Hosts that have refused are asked again, since whoever repeats the request may have mended them.
			return cmp.Or(err, db.Update(req.Tx, &standbydb.Protection{ServerID: server.ID}, "problem", "refusals"),
				req.Record(operation.Protect.Action))
		})
	}
	if satisfies(has, &server, request.Host) {
		err = admit(nil)
	} else if err = s.requireSender(ctx, &server, has); err == nil {
		err = s.placer.Place(ctx, place, func(offer placement.Offer) error { return admit(&offer) })
	}
	if err == nil {
		s.wake.Send()
	}
	return err
}

func satisfies(standby standbydb.Standby, server *serverdb.Server, host string) bool {
	return standby.Copy != "" && standby.Serves(server) && cmp.Or(host, standby.Host) == standby.Host
}

func requireProtectable(req *admission.Request, host string) (hostdb.Host, error) {
	if err := req.RequireState(operation.Protect); err != nil {
		return hostdb.Host{}, err
	}
	source, err := req.RequireHost(operation.Protect)
	if err := cmp.Or(err, req.RequireTasks(source, string(wire.Promote))); err != nil || host == "" {
		return source, err
	} else if host == source.Name {
		return source, fault.New(fault.Invalid, "Instance %s runs on %s; its standby needs another host.",
			req.Server.ID, host)
	}
	_, err = hosts.Get(req.Tx, host)
	return source, fault.AsInvalid(err)
}

// Unprotect gives the standby up, even while the guest's host is down.
func (s *Service) Unprotect(ctx context.Context, request wire.ServerRequest) error {
	defer s.wake.Send()
	return s.Admit(ctx, request, func(req *admission.Request) error {
		if err := req.Require(operation.Unprotect); err != nil {
			return err
		}
		return cmp.Or(standbydb.Unprotect(req.Tx, req.Server.ID), req.Record(operation.Unprotect.Action))
	})
}

// replace gives a server a new standby on the offer's host. The old one is dropped after the claim, since its
// room and its place in a group count as the server's own.
func (s *Service) replace(tx *gorm.DB, server *serverdb.Server, offer placement.Offer, zone string) error {
	// The scheduler keeps to the zone only if that filter is enabled.
	if offered := cmp.Or(offer.Zone, s.cfg.Scheduler.DefaultZone); offered != zone {
		return &ledger.Denial{Summary: "is not in zone " + zone, Reason: "is in zone " + offered + ", not " + zone}
	}
	if err := offer.Claim(tx, server.ID); err != nil {
		return err
	}
	return cmp.Or(standbydb.Drop(tx, server.ID), tx.Create(new(standbydb.New(server, offer.Host))).Error,
		setClaim(tx, server, offer.Host))
}

func setClaim(tx *gorm.DB, server *serverdb.Server, host string) error {
	return ledger.Set(tx, ledger.Claim{
		ServerID: server.ID, Host: host, Purpose: ledger.Standby, Holds: server.Flavor.Needs(server.Image.Base),
	})
}

// senderTimeout keeps one dead host from holding up the other servers' standbys for long.
const senderTimeout = 2 * time.Second

// requireSender must pass before a whole standby is given up. A host that has just died still counts as up, and
// the standby may then be the last copy. So it may if that host is up and cannot read the guest's disks.
func (s *Service) requireSender(ctx context.Context, server *serverdb.Server, standby standbydb.Standby) error {
	if standby.Instant == nil && !standby.Swapped {
		return nil
	}
	if problem := standby.Problem; problem != nil && problem.Kind == fault.Internal && standby.Sender == server.Copy {
		const preface = "The guest's host could not fill another standby, so this one stays as it is: %s"
		return fault.New(fault.Conflict, preface, problem.Message).WithDetail(preface, problem)
	}
	ctx, cancel := context.WithTimeout(ctx, senderTimeout)
	defer cancel()
	if _, err := agents.Ask(ctx, s.agents, server.Host, wire.CheckStandbys, wire.None{}); err != nil {
		return fault.Hide(fault.Conflict, "The guest's host does not answer, so its standby stays as it is", err)
	}
	return nil
}
