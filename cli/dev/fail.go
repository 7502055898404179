package dev

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/rpc"
)

const (
	howPower    = "power"
	mendTimeout = time.Minute
)

// cuts holds the values of --how that leave a host running.
var cuts = map[string]struct {
	cable.Cut
	effect string
}{
	"network":  {cable.All, "is cut off from the network"},
	"outbound": {cable.TCPOut | cable.BrokerOut, "can send nothing"},
	"inbound":  {cable.TCPIn | cable.BrokerIn, "receives nothing"},
	"broker":   {cable.BrokerOut | cable.BrokerIn, "is cut off from the broker"},
}

func failCommand() *cobra.Command {
	var how string
	cmd := hostCommand("fail HOST", "Cut the power or the network of a running cloud's host",
		func(host string) controlRequest { return controlRequest{Host: host, Verb: verbFail, Argument: how} })
	cmd.Long = cmd.Short + ".\n\n" +
		"  power     kills its agent, its minion, its libvirtd, its OVN chassis and its guests\n" +
		"  network   cuts its traffic with the broker, the master and other hosts; its guests go on running\n" +
		"  outbound  lets none of that traffic leave\n" +
		"  inbound   lets none of it arrive\n" +
		"  broker    cuts only its traffic with the broker\n\n" +
		"A cut replaces the one before it. The host's fence device stays within reach."
	cmd.Example = "  ferry dev fail host1 --dir cloud --how network"
	cmd.Flags().StringVar(&how, "how", howPower, "power, network, outbound, inbound or broker")
	return cmd
}

func mendCommand() *cobra.Command {
	cmd := hostCommand("mend HOST", "Restore a host's network and power, and wait until it is back",
		func(host string) controlRequest { return controlRequest{Host: host, Verb: verbMend} })
	cmd.Example = "  ferry dev mend host1 --dir cloud"
	return cmd
}

func hostCommand(use, short string, request func(host string) controlRequest) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("usage: %s", cmd.UseLine())
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := o.stateDir()
			if err != nil {
				return err
			}
			output, err := control(cmd.Context(), filepath.Join(dir, "run", controlSocket), request(args[0]))
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), output)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&o.dir, "dir", "", "the cloud's `DIR` (default ~/.local/state/ferry/dev)")
	return cmd
}

func (c *cloud) failHost(m *machine, how string) (string, error) {
	name := m.cfg.Compute.Host
	cut, known := cuts[how]
	switch {
	case how == howPower:
		c.log.Warn("cutting a host's power", "host", name)
		return name + " has lost its power.", m.cutPower()
	case !known:
		return "", fmt.Errorf("--how is %q, but must be power, network, outbound, inbound or broker", how)
	case m.agent.killed:
		return "", fmt.Errorf("%s is powered off; `ferry dev mend %[1]s` boots it", name)
	}
	c.log.Warn("cutting a host's cable", "host", name, "how", how)
	return fmt.Sprintf("%s %s. Its guests go on running.", name, cut.effect), m.setCable(cut.Cut)
}

// mend returns once the host is in service. A fence that was under way may cut its power meanwhile, so the
// host is mended again until then.
func (c *cloud) mend(ctx context.Context, m *machine) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, mendTimeout)
	defer cancel()
	name := m.cfg.Compute.Host
	node, err := rpc.NewNode(ctx, c.backends.Transport, time.Second, c.log)
	if err != nil {
		return "", err
	}
	defer node.Close()
	minionConnected := func() error { return nil }
	for {
		m.mu.Lock()
		if m.agent.killed {
			minionConnected = c.minionsConnected(ctx, []store.KeyRef{{Name: name}})
		}
		err := m.mend()
		m.mu.Unlock()
		if err != nil {
			return "", err
		}
		if err = probeAgent(ctx, node, name); err == nil {
			err = minionConnected()
		}
		if err == nil {
			var output string
			if output, err = c.inService(ctx, name); err == nil {
				return output, nil
			}
		}
		if backoff.Sleep(ctx, probeInterval) != nil {
			return "", fmt.Errorf("%s is mended, but was not back within %s: %w", name, mendTimeout, err)
		}
	}
}

func (c *cloud) inService(ctx context.Context, name string) (string, error) {
	read := c.backends.DB.Read(ctx)
	fence, err := fencedb.Latest(read, name)
	if err != nil {
		return "", err
	}
	host, err := hosts.Get(read, name)
	switch {
	case err != nil:
		return "", err
	case fence.State() == fencedb.Running || !host.Alive:
		return "", fmt.Errorf("%s has not reported since its fence or its failure", name)
	case host.ForcedDown:
		return fmt.Sprintf("%s is back, but an operator has forced it down: run `ferry host force-down %[1]s --undo`.",
			name), nil
	}
	return name + " is back.", nil
}
