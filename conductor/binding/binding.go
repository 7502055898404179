// Package binding keeps each port bound to the host on which its guest runs, or is about to. Not for import by other
// programs.
package binding

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// Reconciler is what writes the ports to OVN.
type Reconciler interface {
	Wake(ctx context.Context)
	Await(ctx context.Context, portIDs ...string) error
}

// Service is a runner.Follower, so that no workflow has to know of OVN.
type Service struct {
	DB  *db.DB
	OVN Reconciler
	Log *slog.Logger
}

// hosts are the columns of networkdb.Port that bind it.
type hosts struct {
	Host, NextHost string
	Live           bool
}

var (
	// preparing has the steps whose host, if it is not the server's, is the one that the guest will move to.
	preparing = []string{operation.StepPrepResize, operation.StepPrepReturn, operation.StepCheckSource}
	// arriving has the steps that make their host the guest's, and returning those whose undo does.
	arriving = []string{
		operation.StepSpawn, operation.StepFinishResize, operation.StepFinishMigration, operation.StepFinishRevert,
		operation.StepRebuild, operation.StepUnshelve,
	}
	returning = []string{operation.StepResizeInstance, operation.StepLivePrecopy, operation.StepRevertResize}
)

// BeforeAttempt binds a server's ports to both hosts while a move can still be refused, and to one as the guest arrives.
// So the time for which a guest is off or paused includes no wait for OVN.
func (s *Service) BeforeAttempt(ctx context.Context, at runner.Attempt, holdLease func(*gorm.DB) error) error {
	switch {
	case at.Undoing && slices.Contains(returning, at.Step), !at.Undoing && slices.Contains(arriving, at.Step):
		return s.arrive(ctx, at, holdLease)
	case !at.Undoing && slices.Contains(preparing, at.Step):
		return s.prepare(ctx, at, holdLease)
	}
	// The admission or the step before may have changed a port.
	s.OVN.Wake(ctx)
	return nil
}

func (s *Service) prepare(ctx context.Context, at runner.Attempt, holdLease func(*gorm.DB) error) error {
	server, err := findServer(s.DB.Read(ctx), at.Subject)
	if err != nil || server.Host == "" || server.Host == at.Host {
		return err
	}
	live := at.Kind == operation.LiveMigrate.Kind || at.Kind == operation.LiveResize.Kind
	ports, err := s.bindUnderLease(ctx, at.Subject, hosts{Host: server.Host, NextHost: at.Host, Live: live},
		holdLease)
	// A guest that is off, or whose host is dead, has no traffic to lose.
	dead, deadErr := agents.Dead(s.DB.Read(ctx), server.Host)
	if err := cmp.Or(err, deadErr); err != nil || dead || !server.Running {
		s.OVN.Wake(ctx)
		return err
	}
	return s.require(ctx, ports)
}

// arrive lets the guest start even if OVN is down. Its ports then say why they are down, and follow once OVN is back.
func (s *Service) arrive(ctx context.Context, at runner.Attempt, holdLease func(*gorm.DB) error) error {
	ports, err := s.bindUnderLease(ctx, at.Subject, hosts{Host: at.Host}, holdLease)
	if err != nil {
		return err
	}
	// A port that had another host, and not this one too, carries no traffic here until OVN has heard.
	strangers := slices.DeleteFunc(ports, func(p networkdb.Port) bool {
		return p.Host == at.Host || p.NextHost == at.Host
	})
	if len(strangers) == 0 {
		s.OVN.Wake(ctx)
	} else if err := s.OVN.Await(ctx, idsOf(strangers)...); err != nil {
		s.Log.WarnContext(ctx, "a guest starts before its ports are bound", "server", at.Subject, "error", err)
	}
	return nil
}

// RequireOVN refuses a move of a running guest to another host while OVN cannot be told of it.
func (s *Service) RequireOVN(ctx context.Context, serverID string) error {
	ports, err := portsOf(s.DB.Read(ctx), serverID)
	if ports = underOVN(ports); err != nil || len(ports) == 0 {
		return err
	}
	err = s.DB.Tx(ctx, func(tx *gorm.DB) error { return networkdb.Touch(tx, networkdb.KindPort, idsOf(ports)...) })
	if err != nil {
		return err
	}
	return s.require(ctx, ports)
}

func (s *Service) require(ctx context.Context, ports []networkdb.Port) error {
	if len(ports) == 0 {
		return nil
	}
	err := s.OVN.Await(ctx, idsOf(ports)...)
	if err == nil || ctx.Err() != nil {
		return err
	}
	const refusal = "The server stays where it is, since its ports could not follow it: %s"
	cause := fault.From(err)
	return fault.New(fault.Conflict, refusal, cause.For(false)).WithDetail(refusal, cause.For(true))
}

// Ended binds the ports to whichever host the operation has left their server on.
func (s *Service) Ended(ctx context.Context, subject string) {
	s.settleAll(ctx, s.DB.Read(ctx).Where("ports.server_id = ?", subject))
}

// Run does, for as long as ctx lasts, what a crash has kept Ended from doing.
func (s *Service) Run(ctx context.Context, interval time.Duration) {
	for {
		s.settleAll(ctx, s.DB.Read(ctx))
		if backoff.Sleep(ctx, interval) != nil {
			return
		}
	}
}

func (s *Service) settleAll(ctx context.Context, query *gorm.DB) {
	var serverIDs []string
	err := query.Table("ports").Joins("JOIN servers ON servers.id = ports.server_id").
		Where("servers.operation_id = 0 AND (ports.host <> servers.host OR ports.next_host <> '')").
		Distinct().Pluck("ports.server_id", &serverIDs).Error
	for _, id := range serverIDs {
		err = cmp.Or(err, s.DB.Tx(ctx, func(tx *gorm.DB) error {
			server, err := findServer(db.Locked(tx), id)
			if err == nil && server.OperationID == 0 {
				_, err = bind(tx, id, hosts{Host: server.Host})
			}
			return err
		}))
	}
	if err != nil && ctx.Err() == nil {
		s.Log.WarnContext(ctx, "cannot bind ports to their servers' hosts yet", "error", err)
	}
	s.OVN.Wake(ctx)
}

func findServer(query *gorm.DB, id string) (serverdb.Server, error) {
	return db.One[serverdb.Server](query.Select("host", "running", "operation_id").Where("id = ?", id), nil)
}

func (s *Service) bindUnderLease(
	ctx context.Context, serverID string, to hosts, holdLease func(*gorm.DB) error,
) (before []networkdb.Port, err error) {
	err = s.DB.Tx(ctx, func(tx *gorm.DB) (err error) {
		if err = holdLease(tx); err == nil {
			before, err = bind(tx, serverID, to)
		}
		return err
	})
	return before, err
}

// bind returns the server's ports under OVN as they were before.
func bind(tx *gorm.DB, serverID string, to hosts) ([]networkdb.Port, error) {
	if err := networkdb.Lock(tx); err != nil {
		return nil, err
	}
	ports, err := portsOf(tx, serverID)
	changed := slices.DeleteFunc(slices.Clone(ports), func(p networkdb.Port) bool {
		return to == hosts{Host: p.Host, NextHost: p.NextHost, Live: p.Live}
	})
	if err == nil && len(changed) > 0 {
		err = cmp.Or(tx.Table("ports").Where("server_id = ?", serverID).
			Select("host", "next_host", "live").Updates(&to).Error,
			networkdb.Touch(tx, networkdb.KindPort, idsOf(underOVN(changed))...))
	}
	return underOVN(ports), err
}

func portsOf(query *gorm.DB, serverID string) ([]networkdb.Port, error) {
	return db.All[networkdb.Port](query.Select("id", "settings", "host", "next_host", "live").
		Where("server_id = ?", serverID))
}

func underOVN(ports []networkdb.Port) []networkdb.Port {
	return slices.DeleteFunc(ports, func(p networkdb.Port) bool { return !p.UnderOVN() })
}

func idsOf(ports []networkdb.Port) (ids []string) {
	for i := range ports {
		ids = append(ids, ports[i].ID)
	}
	return ids
}
