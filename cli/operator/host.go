package operator

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

func hostCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "host", Short: "Show, drain and maintain hosts"}
	cmd.Example = "  ferry host list\n  ferry host drain host1 --dry-run\n  ferry host maintain 'host*' --script patch --reboot"
	cmd.AddCommand(command("list", "List hosts", (*session).listHosts), command("show HOST", "Show a host and its servers", (*session).showHost))
	cmd.AddCommand(drainCommand(), restoreCommand(), maintainCommand(), adoptCommand(), forceDownCommand(), removeHostCommand())
	return cmd
}

func (s *session) listHosts() error {
	hosts, err := s.api.Hosts(s.ctx)
	if err != nil {
		return err
	}
	t := table{{"NAME", "ZONE", "STATE", "HYPERVISOR", "SERVERS", "VCPUS", "RAM (MiB)", "DISK (GiB)"}}
	for _, h := range hosts {
		t.add(h.Name, h.Zone, hostState(h), h.Hypervisor, fmt.Sprint(h.Servers), usage(h.VCPUs), usage(h.RAMMiB), usage(h.DiskGiB))
	}
	return s.print(hosts, t)
}

func (s *session) showHost() error {
	h, err := s.api.Host(s.ctx, s.args[0])
	if err != nil {
		return err
	}
	servers, err := s.api.Servers(s.ctx, client.ServerFilter{AllProjects: true, Host: h.Name})
	if err != nil {
		return err
	}
	names := make([]string, len(servers))
	for i, server := range servers {
		names[i] = server.Name
	}
	var t table
	t.field("Name", h.Name)
	t.field("Zone", h.Zone)
	t.field("State", hostState(h))
	t.field("Disabled because", h.DisabledReason)
	t.field("Last heartbeat", localTime(h.ReportedAt))
	t.field("Hypervisor", h.Hypervisor)
	t.field("vCPUs", usage(h.VCPUs))
	t.field("RAM (MiB)", usage(h.RAMMiB))
	t.field("Disk (GiB)", usage(h.DiskGiB))
	t.field("Servers", strings.Join(names, ", "))
	return s.print(h, t)
}

func hostState(h client.Host) string {
	state := "down"
	if h.Up {
		state = "up"
	} else if h.ForcedDown {
		state = "forced down"
	}
	if !h.Enabled {
		state += ", disabled"
	}
	return state
}

func usage(u client.Usage) string {
	if u.Reserved > 0 {
		return fmt.Sprintf("%d/%d (%d reserved)", u.Used, u.Total, u.Reserved)
	}
	return fmt.Sprintf("%d/%d", u.Used, u.Total)
}
