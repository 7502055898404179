package scheduler

import (
	"context"
	"log/slog"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/scheduler/plugin"
)

// maxCandidates is how many hosts a reply ranks; the later ones serve when a claim loses a race.
const maxCandidates = 3

type service struct {
	db       *db.DB
	cfg      config.Scheduler
	pipeline *pipeline
}

// Run answers placement requests until ctx ends.
func Run(ctx context.Context, cfg config.Scheduler, database *db.DB, node *rpc.Node, log *slog.Logger, _ ...plugin.Plugin) error {
	p, err := newPipeline(cfg)
	if err != nil {
		return err
	}
	s := &service{db: database, cfg: cfg, pipeline: p}
	rpc.Handle(node, wire.SelectHosts, s.selectHosts)
	if err := node.Serve(ctx, wire.SchedulerQueue); err != nil {
		return err
	}
	log.Info("the scheduler is ready")
	<-ctx.Done()
	return nil
}

// CheckConfig refuses settings that Run would refuse.
func CheckConfig(cfg config.Scheduler, _ ...plugin.Plugin) error {
	_, err := newPipeline(cfg)
	return err
}

func (s *service) selectHosts(ctx context.Context, request wire.Placement) (wire.Ranking, error) {
	rows, err := hosts.List(ctx, s.db)
	if err != nil {
		return wire.Ranking{}, err
	}
	views := make([]host, len(rows))
	for i := range rows {
		views[i] = s.view(&rows[i])
	}
	ranked, err := s.pipeline.rank(views, &request)
	if err != nil {
		return wire.Ranking{}, err
	}
	var ranking wire.Ranking
	for _, h := range ranked[:min(len(ranked), maxCandidates)] {
		ranking.Hosts = append(ranking.Hosts, wire.Candidate{Host: h.name, Zone: h.aggregateZone, Ratios: h.room.Ratios})
	}
	return ranking, nil
}

func (s *service) view(row *hosts.Host) host {
	return host{
		name: row.Name, zone: row.ZoneOr(s.cfg.DefaultZone), aggregateZone: row.Zone,
		up: row.Up(), enabled: !row.Disabled, facts: row.Facts, numInstances: row.Servers,
		room: cloud.Capacity{Total: row.Total, Used: row.Used, Ratios: s.cfg.Ratios()},
	}
}
