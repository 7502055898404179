package dev

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// The hosts of `ferry dev` share one real machine, so their minions run `ferry dev systemctl` in place of
// systemctl. It controls only the services that the cloud itself has started for that host.

func systemctlCommand() *cobra.Command {
	return &cobra.Command{
		Use: "systemctl SOCKET HOST is-active|restart|reboot [SERVICE]", Hidden: true, Args: cobra.RangeArgs(3, 4),
		RunE: func(cmd *cobra.Command, args []string) error {
			output, err := control(cmd.Context(), args[0],
				controlRequest{Host: args[1], Verb: args[2], Argument: strings.Join(args[3:], "")})
			_, printErr := fmt.Fprint(cmd.OutOrStdout(), output)
			return cmp.Or(err, printErr)
		},
	}
}

func (c *cloud) systemctl(m *machine, request controlRequest, reply func(string, error)) {
	service := map[string]*unit{
		"ferry-compute": m.agent, "ferry-minion": m.minion, "libvirtd": m.libvirtd,
	}[strings.TrimSuffix(request.Argument, ".service")]
	switch {
	case m.agent.killed:
		reply("", fmt.Errorf("%s is powered off", request.Host))
	case request.Verb == "reboot":
		reply("", nil)
		if err := m.reboot(); err != nil {
			c.log.Warn("a host did not reboot cleanly", "host", request.Host, "error", err)
		}
	case service == nil:
		reply("", fmt.Errorf("%s has no service %q: a host of `ferry dev` has only ferry-compute, ferry-minion and, "+
			"unless it is simulated, libvirtd", request.Host, request.Argument))
	case request.Verb == "restart":
		service.down()
		service.up()
		reply("", nil)
	default: // A service that dies is restarted at once, so it always counts as active.
		reply("active\n", nil)
	}
}
