package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/novaconf"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/scheduler"
	"github.com/ferry/ferry/scheduler/plugin"
	"github.com/ferry/ferry/virt"
)

const checkTimeout = 15 * time.Second

// ConfigCommand is `ferry config`.
func ConfigCommand(plugins ...plugin.Plugin) *cobra.Command {
	var flags settings
	var offline bool
	check := &cobra.Command{
		Use: "check [ROLE...]", Short: "Try the settings and the connections",
		Long: "Try the settings, and each service that they name. The roles compute and minion, if given, add\n" +
			"the hypervisor, the image API and the master. It changes nothing.",
		ValidArgs: slices.Sorted(maps.Keys(config.Monitor{}.Addresses())), Args: cobra.OnlyValidArgs,
		RunE: func(cmd *cobra.Command, roles []string) error {
			cfg, err := flags.load(func(cfg *config.Config) error { return scheduler.CheckConfig(cfg.Scheduler, plugins...) })
			if err != nil {
				return err
			}
			c := &configCheck{ctx: cmd.Context(), cfg: cfg, out: cmd.OutOrStdout()}
			c.report("settings", flags.path, nil)
			if !offline {
				c.connections(roles)
			}
			if c.failures > 0 {
				return fmt.Errorf("%d of the checks failed", c.failures)
			}
			return nil
		},
	}
	flags.bind(check)
	check.Flags().BoolVar(&offline, "offline", false, "try only the settings")
	cmd := &cobra.Command{Use: "config", Short: "Check settings, or convert Nova's"}
	cmd.Example = "  ferry config check --config ferry.toml compute\n  ferry config import /etc/nova/nova.conf > ferry.toml"
	cmd.AddCommand(check, novaconf.Command())
	return cmd
}

type configCheck struct {
	ctx      context.Context
	cfg      config.Config
	out      io.Writer
	failures int
}

func (c *configCheck) report(what, found string, err error) {
	verdict := "ok"
	if err != nil {
		verdict, found = "FAILED", strings.ReplaceAll(err.Error(), "\n", "; ")
		c.failures++
	}
	_, _ = fmt.Fprintf(c.out, "%-6s  %-11s  %s\n", verdict, what, found)
}

func (c *configCheck) try(wanted bool, what string, attempt func(context.Context) (found string, err error)) {
	if wanted {
		ctx, cancel := context.WithTimeout(c.ctx, checkTimeout)
		defer cancel()
		found, err := attempt(ctx)
		c.report(what, found, err)
	}
}

func (c *configCheck) connections(roles []string) {
	cfg := c.cfg
	has := func(wanted ...Role) bool {
		return slices.ContainsFunc(wanted, func(role Role) bool { return slices.Contains(roles, string(role)) })
	}
	// The file may be shared with roles whose secrets this account cannot read. So if roles are named, only the
	// services that they use are checked. Otherwise every configured service is.
	shouldCheck := func(set bool, users ...Role) bool { return has(users...) || set && len(roles) == 0 }
	c.try(shouldCheck(cfg.Database.Connection != "", API, Conductor, Scheduler, Master), "database", c.database)
	if shouldCheck(len(cfg.Bus.TransportURL) > 0, API, Conductor, Scheduler, Master, Compute) {
		c.brokers()
	}
	c.try(cfg.API.CertFile != "" && shouldCheck(true, API), "certificate", c.certificate)
	c.try(cfg.Keystone.AuthURL != "" && shouldCheck(true, API), "keystone",
		checkEndpoint(cfg.Keystone.AuthURL, cfg.Keystone.CAFile))
	c.try(cfg.Glance.Endpoint != "" && shouldCheck(true, API), "glance",
		checkEndpoint(cfg.Glance.Endpoint, cfg.Glance.CAFile))
	c.try(has(Compute), "image API", checkEndpoint(cfg.Images.URL, cfg.Images.CAFile))
	c.try(has(Compute) && cfg.Compute.Driver == config.DriverLibvirt, "libvirt", c.hypervisor)
	c.try(has(Minion), "master", func(ctx context.Context) (string, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", cfg.Minion.Master)
		if err != nil {
			return "", err
		}
		return cfg.Minion.Master + " takes connections", conn.Close()
	})
}

func (c *configCheck) database(ctx context.Context) (string, error) {
	if path, embedded := strings.CutPrefix(c.cfg.Database.Connection, "sqlite://"); embedded {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) { // Opening the file would create it.
			_, err = os.Stat(filepath.Dir(path))
			return "the file is not there yet: " + schema.ErrMigrate.Error(), err
		}
	}
	database, err := openDatabase(ctx, c.cfg.Database)
	if err != nil {
		return "", err
	}
	defer func() { _ = database.Close() }()
	var caveat string
	galera, err := database.IsGalera(ctx)
	if err != nil {
		return "", err
	}
	if galera {
		caveat = ". It is a Galera node: every controller must write to the same one, since row locks do not reach across nodes"
	}
	err = schema.Check(ctx, database)
	if errors.Is(err, schema.ErrMigrate) {
		return "it answers, but " + err.Error() + caveat, nil
	}
	return "it answers, with this release's schema" + caveat, err
}

func (c *configCheck) brokers() {
	outcomes, err := rpc.CheckRabbit(c.cfg.Bus)
	if err != nil {
		c.report("broker", "", err)
	}
	for _, address := range slices.Sorted(maps.Keys(outcomes)) {
		c.report("broker", address+" takes the account", outcomes[address])
	}
	anyBrokerWorks := slices.Contains(slices.Collect(maps.Values(outcomes)), nil)
	c.try(anyBrokerWorks, "queues", func(ctx context.Context) (string, error) {
		quiet := slog.New(slog.DiscardHandler)
		transport, err := rpc.DialRabbit(ctx, c.cfg.Bus, quiet)
		if err != nil {
			return "", err
		}
		node, err := rpc.NewNode(ctx, transport, checkTimeout, quiet)
		if err == nil {
			node.Close()
		}
		return "the account can make and read one", errors.Join(err, transport.Close())
	})
}

func (c *configCheck) certificate(context.Context) (string, error) {
	pair, err := (&certs.Pair{CertFile: c.cfg.API.CertFile, KeyFile: c.cfg.API.KeyFile}).Current()
	if err != nil {
		return "", err
	}
	end := pair.Leaf.NotAfter
	if time.Now().After(end) {
		return "", fmt.Errorf("%s ran out on %s", c.cfg.API.CertFile, end.Format(time.DateOnly))
	}
	return "valid until " + end.Format(time.DateOnly), nil
}

// hypervisor gets a longer timeout than the other checks, because a newly installed libvirtd first probes
// every QEMU binary.
func (c *configCheck) hypervisor(context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(c.ctx, 10*c.cfg.Libvirt.Timeout.Duration)
	defer cancel()
	driver, err := OpenDriver(c.cfg)
	if err != nil {
		return "", err
	}
	host, err := driver.Hypervisor.Describe(ctx, virt.Fresh)
	found := fmt.Sprintf("%s has %d CPUs and %d MiB", c.cfg.Libvirt.ConnectionURI, host.VCPUs, host.RAMMiB)
	return found, errors.Join(err, driver.Hypervisor.Close())
}

// checkEndpoint returns a check that fetches an OpenStack endpoint's list of versions, which needs no token.
func checkEndpoint(address, caFile string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		transport, transportErr := certs.Transport(caFile)
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
		if err := cmp.Or(transportErr, err); err != nil {
			return "", err
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return "", fmt.Errorf("%s: %w", address, err)
		}
		err = response.Body.Close()
		if response.StatusCode >= http.StatusBadRequest && response.StatusCode != http.StatusUnauthorized {
			err = fmt.Errorf("%s answered %s", address, response.Status)
		}
		return address + " answers", err
	}
}
