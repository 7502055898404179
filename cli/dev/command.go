// Package dev runs a whole cloud on one machine, and the demo on top of it. Not for import by other programs.
package dev

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/scheduler/plugin"
)

const defaultHostSize = "vcpus=16,ram=16384,disk=200"

// options are the flags of `ferry dev`.
type options struct {
	dir, listen, driver string
	network             string
	hosts, zones        int
	hostSize            string
	database, bus       string
	split, ceph         bool
	overrides           []string
	plugins             []plugin.Plugin
}

// Command is `ferry dev`.
func Command(plugins ...plugin.Plugin) *cobra.Command {
	o := options{plugins: plugins}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a whole cloud on this machine, until Ctrl-C",
		Long: "Run a whole cloud on this machine, until Ctrl-C, which also stops its guests. Started again on the\n" +
			"same directory, it carries on. When it is ready it writes openrc and clouds.yaml there.",
		Example: "  ferry dev --dir cloud --hosts 2\n  ferry dev --driver sim --set resize.same_host=never",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := start(cmd.Context(), o, cmd.ErrOrStderr())
			if cmd.Context().Err() != nil && c == nil {
				return nil
			} else if err != nil {
				return err
			}
			_, _ = fmt.Fprintf(
				cmd.OutOrStdout(),
				"Ferry is ready at %s with %s. A browser finds the dashboard there. In another terminal:\n\n  source %s\n  ferry host list\n\n%s",
				c.url,
				c.describeHosts(),
				shellQuote(c.path("openrc")),
				c.describeOutside(),
			)
			return errors.Join(c.wait(cmd.Context()), c.stop())
		},
	}
	cmd.AddCommand(failCommand(), mendCommand(), systemctlCommand(), stripCommand())
	flags := cmd.Flags()
	flags.StringVar(&o.dir, "dir", "", "the `DIR` that holds all state (default ~/.local/state/ferry/dev)")
	flags.StringVar(&o.listen, "listen", config.Default().API.Listen, "the API's `ADDR`")
	flags.StringVar(&o.driver, "driver", config.DriverLibvirt, "libvirt for real guests, or sim for simulated ones")
	flags.StringVar(&o.network, "network", networkFlat,
		"flat for one bridge, or ovn for a private OVN, which needs root; with the sim driver, a simulated one")
	flags.IntVar(&o.hosts, "hosts", 3, "the number of hosts")
	flags.IntVar(&o.zones, "zones", 1, "the number of zones, to which hosts are dealt in turn")
	flags.StringVar(&o.hostSize, "host-size", defaultHostSize, "what each host offers, in MiB and GiB")
	flags.StringVar(&o.database, "db", "", "a `URL` such as mysql://user:pass@host:port/name (default SQLite)")
	flags.StringVar(&o.bus, "bus", "", "a `URL` such as amqp://user:pass@host:port/ (default in process)")
	flags.BoolVar(&o.split, "split", false, "run each role in a process of its own; needs --db and --bus")
	flags.BoolVar(&o.ceph, "ceph", false, "run a private Ceph for rbd volumes; with the sim driver, a simulated one")
	flags.StringArrayVar(&o.overrides, "set", nil,
		"override a setting, as `KEY=VALUE`; for one host's agent, as HOST:KEY=VALUE")
	return cmd
}

func (o *options) check() error {
	switch {
	case o.driver != config.DriverLibvirt && o.driver != config.DriverSim:
		return fmt.Errorf("--driver is %q, but must be libvirt or sim", o.driver)
	case o.network != networkFlat && o.network != networkOVN:
		return fmt.Errorf("--network is %q, but must be flat or ovn", o.network)
	case o.hosts < 1:
		return errors.New("--hosts must be at least 1")
	case o.zones < 1 || o.zones > o.hosts:
		return fmt.Errorf("--zones must be between 1 and the number of hosts, %d", o.hosts)
	case o.split && (o.database == "" || o.bus == ""):
		return errors.New("--split needs --db and --bus, through which the processes meet")
	}
	return nil
}

// overridesFor returns the --set overrides for one host alone or, if host is "", those for all hosts. A
// prefix that names no host stays part of the key, so that the key is later refused as unknown.
func (o *options) overridesFor(host string) (settings []string) {
	for _, override := range o.overrides {
		targetHost, setting := "", override
		for i := range o.hosts {
			if rest, cut := strings.CutPrefix(override, hostName(i)+":"); cut {
				targetHost, setting = hostName(i), rest
			}
		}
		if targetHost == host {
			settings = append(settings, setting)
		}
	}
	return settings
}

func (o *options) stateDir() (string, error) {
	if o.dir != "" {
		return filepath.Abs(o.dir)
	}
	home, err := os.UserHomeDir()
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "ferry", "dev"), err
}

// applyHostSize keeps the default of any size that the flag leaves out.
func (o *options) applyHostSize(compute *config.Compute) error {
	fields := map[string]*int64{"vcpus": &compute.VCPUs, "ram": &compute.MemoryMB, "disk": &compute.DiskGB}
	for item := range strings.SplitSeq(defaultHostSize+","+o.hostSize, ",") {
		key, text, _ := strings.Cut(item, "=")
		field := fields[strings.TrimSpace(key)]
		value, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
		if field == nil || err != nil || value < 1 {
			return fmt.Errorf("--host-size has %q, but must look like %s", item, defaultHostSize)
		}
		*field = value
	}
	return nil
}
