// Package pluginhost loads an operator's filters and weighers, whether Go values, CEL expressions or
// programs, and sees to it that none can harm more than one decision. Not for import by other programs.
package pluginhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/scheduler/pipeline"
	"github.com/ferry/ferry/scheduler/plugin"
)

// Set is the plugins that are switched on.
type Set struct {
	pipeline.Plugins
	programs []*program
}

// role holds everything that differs between loading a filter and loading a weigher.
type role[Answer any] struct {
	key string
	// method returns nil for a Go plugin that does not have the role.
	method     func(plugin.Plugin) perHost[Answer]
	expression func(source string) (perHost[Answer], error)
	program    func(*program) pipeline.Ask[Answer]
	check      func(Answer) error
}

type perHost[Answer any] func(context.Context, plugin.Request, plugin.Host) (Answer, error)

var filtering = role[string]{
	key: "scheduler.filters", expression: filterExpression, check: func(string) error { return nil },
	program: func(p *program) pipeline.Ask[string] { return p.filter },
	method: func(p plugin.Plugin) perHost[string] {
		if f, is := p.(plugin.Filter); is {
			return f.Filter
		}
		return nil
	},
}

var weighing = role[float64]{
	key: "scheduler.weighers", expression: weigherExpression, check: checkWeight,
	program: func(p *program) pipeline.Ask[float64] { return p.weigh },
	method: func(p plugin.Plugin) perHost[float64] {
		if w, is := p.(plugin.Weigher); is {
			return w.Weigh
		}
		return nil
	},
}

// Load checks and prepares the compiled-in plugins and those in the settings. It starts no program.
func Load(cfg config.Scheduler, compiled []plugin.Plugin, log *slog.Logger) (*Set, error) {
	for i, p := range compiled {
		if filtering.method(p) == nil && weighing.method(p) == nil {
			return nil, fmt.Errorf(
				"plugin %d of cli.Main, a %T, is neither a plugin.Filter nor a plugin.Weigher: check its methods' signatures and receivers",
				i+1,
				p,
			)
		}
	}
	s := &Set{}
	l := loader{set: s, cfg: cfg, compiled: compiled, log: log}
	err := load(l, filtering, cfg.Filters, func(entry config.Plugin, ask pipeline.Ask[string]) {
		s.Filters = append(s.Filters, pipeline.PluginFilter{Name: entry.Name, Ask: ask})
	})
	return s, cmp.Or(err, load(l, weighing, cfg.Weighers, func(entry config.Plugin, ask pipeline.Ask[float64]) {
		multiplier := cmp.Or(entry.Multiplier, new(config.Number(1)))
		s.Weighers = append(s.Weighers, pipeline.PluginWeigher{
			Name: entry.Name, Ask: ask, Multiplier: float64(*multiplier),
		})
	}))
}

// Start starts the programs, which otherwise start when they are first asked.
func (s *Set) Start() error {
	for _, p := range s.programs {
		p.mu.Lock()
		err := p.ensureRunning()
		p.mu.Unlock()
		if err != nil {
			return fmt.Errorf("start a scheduler plugin: %w", err)
		}
	}
	return nil
}

// Close ends the programs.
func (s *Set) Close() {
	for _, p := range s.programs {
		p.close()
	}
}

type loader struct {
	set      *Set
	cfg      config.Scheduler
	compiled []plugin.Plugin
	log      *slog.Logger
}

// load adds the configured entries in their order, and then the Go plugins that have no entry.
func load[Answer any](
	l loader, r role[Answer], entries []config.Plugin, add func(config.Plugin, pipeline.Ask[Answer]),
) error {
	methods := map[string]perHost[Answer]{}
	entries = slices.Clone(entries)
	for _, p := range l.compiled {
		name, method := p.Name(), r.method(p)
		if method == nil {
			continue
		}
		if methods[name] != nil ||
			!slices.ContainsFunc(entries, func(e config.Plugin) bool { return e.Name == name && isCompiled(e) }) {
			entries = append(entries, config.Plugin{Name: name})
		}
		methods[name] = method
	}
	seen := map[string]bool{}
	for _, entry := range entries {
		if seen[entry.Name] {
			return fmt.Errorf("%s: two plugins are named %s", r.key, entry.Name)
		}
		seen[entry.Name] = true
		if entry.Disabled {
			continue
		}
		g := &guard[Answer]{name: entry.Name, timeout: l.cfg.PluginTimeout.Duration, check: r.check, log: l.log}
		err := cmp.Or(cloud.CheckName("a plugin's name", entry.Name), r.bind(l, g, entry, methods[entry.Name]))
		if err != nil {
			return fmt.Errorf("%s: %s: %w", r.key, entry.Name, err)
		}
		add(entry, g.ask)
	}
	return nil
}

func isCompiled(entry config.Plugin) bool { return entry.Expression == "" && len(entry.Command) == 0 }

// bind gives a guard the plugin that an entry describes.
func (r role[Answer]) bind(l loader, g *guard[Answer], entry config.Plugin, method perHost[Answer]) (err error) {
	switch {
	case len(entry.Command) > 0:
		p, err := newProgram(entry.Command, l.log.With("plugin", entry.Name))
		if err == nil {
			l.set.programs = append(l.set.programs, p)
			g.plugin, g.queue = r.program(p), make(chan struct{}, 1)
		}
		return err
	case entry.Expression != "":
		method, err = r.expression(entry.Expression)
	case method == nil:
		err = errors.New("it has no expression and no command, and this binary has no such Go plugin")
	}
	g.plugin = method.each
	return err
}

func (answer perHost[Answer]) each(ctx context.Context, request plugin.Request, hosts []plugin.Host) ([]Answer, error) {
	answers := make([]Answer, len(hosts))
	for i, host := range hosts {
		var err error
		answers[i], err = answer(ctx, request, host)
		if cmp.Or(err, ctx.Err()) != nil {
			return nil, fmt.Errorf("on host %s: %w", host.Name, cmp.Or(err, ctx.Err()))
		}
	}
	return answers, nil
}
