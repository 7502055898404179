package dev

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/unixsocket"
)

// The hosts of `ferry dev` share one real machine, so their minions run `ferry dev systemctl` in place of
// systemctl. It controls only the services that the cloud itself has started for that host.

type systemctlRequest struct{ Host, Verb, Service string }

type systemctlReply struct{ Output, Error string }

func (c *cloud) systemctlSocket() string { return c.path("run", "systemctl.sock") }

func systemctlCommand() *cobra.Command {
	return &cobra.Command{
		Use: "systemctl SOCKET HOST is-active|restart|reboot [SERVICE]", Hidden: true, Args: cobra.RangeArgs(3, 4),
		RunE: func(cmd *cobra.Command, args []string) error {
			conn, err := unixsocket.Dial(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close() }()
			var reply systemctlReply
			request := systemctlRequest{Host: args[1], Verb: args[2], Service: strings.Join(args[3:], "")}
			err = cmp.Or(json.NewEncoder(conn).Encode(request), json.NewDecoder(conn).Decode(&reply))
			if err != nil {
				return err
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), reply.Output)
			if reply.Error != "" {
				return errors.New(reply.Error)
			}
			return err
		},
	}
}

func (c *cloud) serveSystemctl(hosts []config.Config) error {
	listener, err := unixsocket.Listen(c.systemctlSocket())
	if err != nil {
		return err
	}
	machines := map[string]*machine{}
	for _, cfg := range hosts {
		name := cfg.Compute.Host
		machines[name] = &machine{
			cfg: cfg, agent: c.units[name], minion: c.units[minionName(name)], libvirtd: c.units["libvirtd-"+name],
		}
	}
	c.onStop(background(func(ctx context.Context) {
		var handlers sync.WaitGroup
		defer handlers.Wait()
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			handlers.Go(func() {
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				c.handleSystemctl(conn, machines)
			})
		}
	}))
	return nil
}

func (c *cloud) handleSystemctl(conn net.Conn, machines map[string]*machine) {
	defer func() { _ = conn.Close() }()
	var request systemctlRequest
	if json.NewDecoder(conn).Decode(&request) != nil || machines[request.Host] == nil {
		return
	}
	m := machines[request.Host]
	m.mu.Lock()
	defer m.mu.Unlock()
	reply := func(r systemctlReply) { _ = json.NewEncoder(conn).Encode(r) }
	service := map[string]*unit{
		"ferry-compute": m.agent, "ferry-minion": m.minion, "libvirtd": m.libvirtd,
	}[strings.TrimSuffix(request.Service, ".service")]
	switch {
	case request.Verb == "reboot":
		reply(systemctlReply{})
		if err := m.reboot(); err != nil {
			c.log.Warn("a host did not reboot cleanly", "host", request.Host, "error", err)
		}
	case service == nil:
		reply(systemctlReply{Error: fmt.Sprintf(
			"%s has no service %q: a host of `ferry dev` has only ferry-compute, ferry-minion and, unless it is simulated, libvirtd",
			request.Host,
			request.Service,
		)})
	case request.Verb == "restart":
		service.down()
		service.up()
		reply(systemctlReply{})
	default: // A service that dies is restarted at once, so it always counts as active.
		reply(systemctlReply{Output: "active\n"})
	}
}

// machine holds the units of one host. libvirtd is nil for a simulated host.
type machine struct {
	cfg                     config.Config
	agent, minion, libvirtd *unit
	mu                      sync.Mutex
}

func (m *machine) reboot() error {
	m.minion.down()
	m.agent.down()
	err := stopGuests(m.cfg)
	if m.libvirtd != nil {
		m.libvirtd.down()
		m.libvirtd.up()
	}
	err = errors.Join(err, writeNewBootID(m.cfg))
	m.agent.up()
	m.minion.up()
	return err
}
