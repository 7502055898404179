// Package scheduler is the role that picks hosts for servers. It keeps an up-to-date view of the hosts, and
// runs each request through the pipeline. Not for import by other programs, which use scheduler/plugin.
package scheduler

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/scheduler/cases"
	"github.com/ferry/ferry/scheduler/pipeline"
	"github.com/ferry/ferry/scheduler/plugin"
	"github.com/ferry/ferry/scheduler/pluginhost"
)

// refreshInterval is how often an idle scheduler refreshes its view, so that the next request has little to
// read.
const refreshInterval = time.Minute

type service struct{ *view }

// Run answers placement requests until ctx ends. compiled are the Go plugins that the binary was built with.
func Run(
	ctx context.Context, cfg config.Scheduler, database *db.DB,
	node *rpc.Node, log *slog.Logger, compiled ...plugin.Plugin,
) error {
	loaded, p, err := assemble(cfg, compiled, log)
	if err != nil {
		return err
	}
	defer loaded.Close()
	if err := loaded.Start(); err != nil {
		return err
	}
	s := service{newView(database, p)}
	rpc.Handle(node, wire.SelectHosts, s.selectHosts)
	rpc.Handle(node, wire.ExplainHosts, s.explainHosts)
	rpc.Handle(node, wire.PlanMoves, s.planMoves)
	rpc.Handle(node, wire.DumpCase, s.dumpCase)
	rpc.Handle(node, wire.DescribeScheduler, func(context.Context, wire.None) (demand.Scheduler, error) {
		return p.Describe(), nil
	})
	if err := node.Serve(ctx, wire.SchedulerQueue); err != nil {
		return err
	}
	monitor.Of(ctx).Started()
	log.Info("the scheduler is ready")
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; pause = refreshInterval {
		err := panics.Catch(ctx, log, func() error {
			_, err := s.current(ctx)
			return err
		})
		if err := errors.Join(err, database.Tx(ctx, hostdb.PruneChanges)); err != nil && ctx.Err() == nil {
			log.Warn("cannot catch up with the hosts", "error", err)
		}
	}
	return nil
}

// CheckConfig refuses settings that Run would refuse. It starts no plugin's program.
func CheckConfig(cfg config.Scheduler, compiled ...plugin.Plugin) error {
	_, _, err := assemble(cfg, compiled, slog.Default())
	return err
}

func assemble(
	cfg config.Scheduler, compiled []plugin.Plugin, log *slog.Logger,
) (*pluginhost.Set, *pipeline.Pipeline, error) {
	loaded, err := pluginhost.Load(cfg, compiled, log)
	if err != nil {
		return nil, nil, err
	}
	p, err := pipeline.New(cfg, loaded.Plugins)
	return loaded, p, err
}

// readInputs returns the fleet and the resolved request. It must read the hosts before the hints. A claim
// that the hints miss is then missing from the fleet too, so the ledger notices that the host has changed.
func (s service) readInputs(ctx context.Context, placement wire.Placement) (*pipeline.Fleet, *pipeline.Request, error) {
	fleet, err := s.current(ctx, placement.Changed...)
	if err != nil {
		return nil, nil, err
	}
	request, err := resolve(s.db.Read(ctx), placement)
	return fleet, &request, err
}

func (s service) selectHosts(ctx context.Context, placement wire.Placement) (_ wire.Ranking, err error) {
	began := time.Now()
	defer func() {
		metrics.SchedulingSeconds.WithLabelValues(metrics.Outcome(err)).Observe(time.Since(began).Seconds())
	}()
	fleet, request, err := s.readInputs(ctx, placement)
	if err != nil {
		return wire.Ranking{}, err
	}
	hosts, err := s.pipeline.Decide(ctx, fleet, request)
	return wire.Ranking{Hosts: hosts}, err
}

func (s service) explainHosts(ctx context.Context, placement wire.Placement) (wire.Ranking, error) {
	fleet, request, err := s.readInputs(ctx, placement)
	if err != nil {
		return wire.Ranking{}, err
	}
	return s.pipeline.Explain(ctx, fleet, request)
}

func (s service) dumpCase(ctx context.Context, placement wire.Placement) (json.RawMessage, error) {
	fleet, request, err := s.readInputs(ctx, placement)
	if err != nil {
		return nil, err
	}
	return json.Marshal(cases.Capture(db.Now().Format(time.RFC3339), s.pipeline.Settings(), fleet, request))
}
