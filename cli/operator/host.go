package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

func hostCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "host", Short: "Show, drain and maintain hosts"}
	cmd.Example = "  ferry host list\n  ferry host drain host1 --dry-run\n  ferry host maintain 'host*' --script patch --reboot"
	cmd.AddCommand(command("list", "List hosts, with what is claimed of each and the most that the scheduler allows", (*session).listHosts), command("show HOST", "Show a host and its servers", (*session).showHost))
	cmd.AddCommand(disableCommand(), traitCommand(), command("enable HOST...", "Let hosts take new servers again", func(s *session) error {
		return s.changeHosts(func(host string) error { return s.api.EnableHost(s.ctx, host) })
	}))
	cmd.AddCommand(drainCommand(), restoreCommand(), maintainCommand(), adoptCommand(), forceDownCommand(), removeHostCommand())
	return cmd
}

func disableCommand() *cobra.Command {
	var reason string
	cmd := command("disable HOST...", "Keep new servers off hosts; those that they have stay and run", func(s *session) error {
		return s.changeHosts(func(host string) error { return s.api.DisableHost(s.ctx, host, reason) })
	})
	cmd.Flags().StringVar(&reason, "reason", "", "the `TEXT` that tells others why")
	return cmd
}

// changeHosts changes none if one of the names is wrong.
func (s *session) changeHosts(change func(host string) error) error {
	for _, name := range s.args {
		if _, err := s.api.Host(s.ctx, name); err != nil {
			return err
		}
	}
	for _, name := range s.args {
		if err := change(name); err != nil {
			return err
		}
	}
	hosts, err := s.api.HostCapacities(s.ctx)
	if err != nil {
		return err
	}
	return s.printHosts(slices.DeleteFunc(hosts, func(h client.HostCapacity) bool { return !slices.Contains(s.args, h.Name) }))
}

func traitCommand() *cobra.Command {
	change := func(use, short string, do func(*client.Client, context.Context, string, string) error) *cobra.Command {
		return command(use, short, func(s *session) error {
			for _, trait := range s.args[1:] {
				if err := do(s.api, s.ctx, s.args[0], trait); err != nil {
					return err
				}
			}
			return s.showHost()
		})
	}
	cmd := &cobra.Command{Use: "trait", Short: "Give a host the custom traits that flavors and images can require"}
	cmd.Example = "  ferry host trait add host1 CUSTOM_NVME"
	cmd.AddCommand(change("add HOST TRAIT...", "Add traits whose names start with CUSTOM_", (*client.Client).AddTrait),
		change("remove HOST TRAIT...", "Remove custom traits; the host's servers stay", (*client.Client).RemoveTrait))
	return cmd
}

func (s *session) listHosts() error {
	hosts, err := s.api.HostCapacities(s.ctx)
	if err != nil {
		return err
	}
	return s.printHosts(hosts)
}

func (s *session) printHosts(hosts []client.HostCapacity) error {
	slices.SortFunc(hosts, func(a, b client.HostCapacity) int { return natural.Compare(a.Name, b.Name) })
	t := table{{"NAME", "ZONE", "STATE", "HYPERVISOR", "SERVERS", "VCPUS", "RAM (MiB)", "DISK (GiB)"}}
	var sums [7]int64
	row := func(n [7]int64, cells ...string) {
		t.add(append(cells, fmt.Sprint(n[0]), fmt.Sprintf("%d/%d", n[1], n[2]), fmt.Sprintf("%d/%d", n[3], n[4]), fmt.Sprintf("%d/%d", n[5], n[6]))...)
	}
	for _, h := range hosts {
		figures := [7]int64{h.Servers, h.VCPUs.Used, h.VCPULimit, h.RAMMiB.Used, h.RAMLimitMiB, h.DiskGiB.Used, h.DiskLimitGiB}
		row(figures, h.Name, h.Zone, hostState(h.Host), h.Hypervisor)
		for i, n := range figures {
			sums[i] += n
		}
	}
	if len(hosts) > 1 {
		row(sums, "Total", "-", "-", "-")
	}
	return s.print(hosts, t)
}

func (s *session) showHost() error {
	host, err := s.api.Host(s.ctx, s.args[0])
	if err != nil {
		return err
	}
	found, err := s.api.SearchHosts(s.ctx, client.HostSearch{Name: host.Name}, client.Page{Limit: 1})
	traits, traitsErr := s.api.Traits(s.ctx, host.Name)
	if err := cmp.Or(err, traitsErr); err != nil {
		return err
	}
	h := append(found, client.HostCapacity{Host: host})[0]
	servers, err := s.api.Servers(s.ctx, client.ServerFilter{AllProjects: true, Host: h.Name})
	if err != nil {
		return err
	}
	names := make([]string, len(servers))
	for i, server := range servers {
		names[i] = server.Name
	}
	slices.SortFunc(names, natural.Compare)
	var t table
	t.field("Name", h.Name)
	t.field("Zone", h.Zone)
	t.field("State", hostState(h.Host))
	t.field("Disabled because", h.DisabledReason)
	t.field("Last heartbeat", localTime(h.ReportedAt))
	t.field("Hypervisor", h.Hypervisor)
	t.field("vCPUs", usage(h.VCPUs, h.VCPULimit))
	t.field("RAM (MiB)", usage(h.RAMMiB, h.RAMLimitMiB))
	t.field("Disk (GiB)", usage(h.DiskGiB, h.DiskLimitGiB))
	t.field("Servers", strings.Join(names, ", "))
	t.field("Traits", strings.Join(traits, ", "))
	return s.print(struct {
		client.HostCapacity
		Traits []string `json:"traits"`
	}{h, traits}, t)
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

func usage(u client.Usage, limit int64) string {
	text := fmt.Sprintf("%d claimed of %d; the host has %d", u.Used, limit, u.Total)
	if u.Reserved > 0 {
		text += fmt.Sprintf(", with %d reserved", u.Reserved)
	}
	return text
}
