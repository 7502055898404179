package serve

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/internal/build"
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/scheduler"
	"github.com/ferry/ferry/scheduler/plugin"
)

// settings holds the flags --config and --set.
type settings struct {
	path      string
	overrides []string
	// cableFile is set only by `ferry dev --split`.
	cableFile string
}

// context returns the context in which a role runs.
func (s *settings) context(cmd *cobra.Command) context.Context {
	if s.cableFile == "" {
		return cmd.Context()
	}
	return cable.With(cmd.Context(), cable.FromFile(s.cableFile))
}

func (s *settings) bind(cmd *cobra.Command) {
	cmd.PersistentFlags().StringVar(&s.path, "config", "/etc/ferry/ferry.toml", "the configuration `FILE`")
	cmd.PersistentFlags().StringArrayVar(&s.overrides, "set", nil, "override a setting, as `KEY=VALUE`")
}

func (s *settings) load(check func(*config.Config) error) (config.Config, error) {
	return config.LoadChecked(s.path, check, s.overrides...)
}

// check returns a validator for what this role in particular needs in order to start.
func (role Role) check(plugins []plugin.Plugin) func(*config.Config) error {
	return func(cfg *config.Config) error {
		if role == Scheduler {
			if err := scheduler.CheckConfig(cfg.Scheduler, plugins...); err != nil {
				return err
			}
		}
		if role != Minion && len(cfg.Bus.TransportURL) == 0 {
			return errors.New(
				"bus.transport_url is not set: roles in separate processes need RabbitMQ (`ferry dev` needs none)",
			)
		}
		return nil
	}
}

// Command is `ferry serve`.
func Command(plugins ...plugin.Plugin) *cobra.Command {
	var flags settings
	cmd := &cobra.Command{
		Use:     "serve",
		Short:   "Run one role, as in production",
		Example: "  ferry serve conductor --config /etc/ferry/ferry.toml",
	}
	flags.bind(cmd)
	cmd.PersistentFlags().StringVar(&flags.cableFile, "cable", "", "the `FILE` through which ferry dev cuts the host off")
	_ = cmd.PersistentFlags().MarkHidden("cable")
	for role, short := range map[Role]string{
		API:       "Serve the HTTP APIs",
		Conductor: "Run the operations on servers",
		Scheduler: "Pick hosts for servers",
		Compute:   "Be this host's agent",
	} {
		cmd.AddCommand(&cobra.Command{
			Use: string(role), Short: short, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				cfg, err := flags.load(role.check(plugins))
				if err != nil {
					return err
				}
				log := NewLogger(cmd.ErrOrStderr(), cfg.Log).With("role", role)
				if role == Compute {
					log = log.With("host", cfg.Compute.Host)
				} else {
					allocateBallast()
				}
				log.Info("starting", "version", build.Version())
				return role.monitored(flags.context(cmd), cfg, func(ctx context.Context) error {
					return role.serve(ctx, cfg, plugins, log)
				})
			},
		})
	}
	cmd.AddCommand(fleetCommand(Master, "Carry jobs to one cluster's minions", &flags),
		fleetCommand(Minion, "Run jobs on this host", &flags))
	return cmd
}

func (role Role) serve(ctx context.Context, cfg config.Config, plugins []plugin.Plugin, log *slog.Logger) (err error) {
	backends := Backends{Plugins: plugins}
	if role != Compute {
		backends.DB, err = awaitDatabase(ctx, cfg.Database, log)
		if err != nil {
			return err
		}
		defer func() { _ = backends.DB.Close() }()
		monitor.Of(ctx).AddCheck("database", backends.DB.Ping)
		if err := schema.Check(ctx, backends.DB); err != nil {
			return err
		}
	}
	backends.Transport, err = awaitBroker(ctx, cfg.Bus, log)
	if err != nil {
		return err
	}
	return errors.Join(role.run(ctx, cfg, backends, log), backends.Transport.Close())
}
