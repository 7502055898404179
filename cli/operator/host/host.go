// Package host holds the commands for hosts, their maintenance, and the doctor. Not for import by other programs.
package host

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/natural"
)

func hostCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "host", Short: "Show, drain and maintain hosts"}
	cmd.Example = "  ferry host list\n  ferry host drain host1 --dry-run\n  ferry host maintain 'host*' --script patch --reboot"
	cmd.AddCommand(session.Command("list",
		"List hosts, with what is claimed of each and the most that the scheduler allows", listHosts),
		session.Command("show HOST", "Show a host and its servers", showHost))
	cmd.AddCommand(disableCommand(), traitCommand(),
		session.Command("enable HOST...", "Let hosts take new servers again", func(s *session.Session) error {
			return changeHosts(s, func(host string) error { return s.API.EnableHost(s.Ctx, host) })
		}))
	cmd.AddCommand(drainCommand(), restoreCommand(), maintainCommand(),
		adoptCommand(), fenceCommand(), checkFenceCommand(), forceDownCommand(), evacuateCommand(), removeHostCommand())
	return cmd
}

func disableCommand() *cobra.Command {
	var reason string
	cmd := session.Command("disable HOST...",
		"Keep new servers off hosts; those that they have stay and run", func(s *session.Session) error {
			return changeHosts(s, func(host string) error { return s.API.DisableHost(s.Ctx, host, reason) })
		})
	cmd.Flags().StringVar(&reason, "reason", "", "the `TEXT` that tells others why")
	return cmd
}

// changeHosts applies change to each named host. It checks all the names first, so that a typo changes
// nothing.
func changeHosts(s *session.Session, change func(host string) error) error {
	for _, name := range s.Args {
		if _, err := s.API.Host(s.Ctx, name); err != nil {
			return err
		}
	}
	for _, name := range s.Args {
		if err := change(name); err != nil {
			return err
		}
	}
	hosts, err := s.API.HostCapacities(s.Ctx)
	if err != nil {
		return err
	}
	return printHosts(s,
		slices.DeleteFunc(hosts, func(h client.HostCapacity) bool { return !slices.Contains(s.Args, h.Name) }))
}

func traitCommand() *cobra.Command {
	change := func(use, short string, do func(*client.Client, context.Context, string, string) error) *cobra.Command {
		return session.Command(use, short, func(s *session.Session) error {
			for _, trait := range s.Args[1:] {
				if err := do(s.API, s.Ctx, s.Args[0], trait); err != nil {
					return err
				}
			}
			return showHost(s)
		})
	}
	cmd := &cobra.Command{Use: "trait", Short: "Give a host the custom traits that flavors and images can require"}
	cmd.Example = "  ferry host trait add host1 CUSTOM_NVME"
	cmd.AddCommand(change("add HOST TRAIT...", "Add traits whose names start with CUSTOM_", (*client.Client).AddTrait),
		change("remove HOST TRAIT...", "Remove custom traits; the host's servers stay", (*client.Client).RemoveTrait))
	return cmd
}

func listHosts(s *session.Session) error {
	hosts, err := s.API.HostCapacities(s.Ctx)
	if err != nil {
		return err
	}
	return printHosts(s, hosts)
}

func printHosts(s *session.Session, hosts []client.HostCapacity) error {
	slices.SortFunc(hosts, func(a, b client.HostCapacity) int { return natural.Compare(a.Name, b.Name) })
	t := output.Table{{"NAME", "ZONE", "STATE", "HYPERVISOR", "SERVERS", "VCPUS", "RAM (MiB)", "DISK (GiB)"}}
	var total hostLoad
	for _, h := range hosts {
		var load hostLoad
		load.add(h)
		total.add(h)
		t.Add(append([]string{h.Name, h.Zone, hostState(h.Host), h.Hypervisor}, load.cells()...)...)
	}
	if len(hosts) > 1 {
		t.Add(append([]string{"Total", "-", "-", "-"}, total.cells()...)...)
	}
	return s.Print(hosts, t)
}

// hostLoad sums up the claims on one or more hosts, and the most that may be claimed of them.
type hostLoad struct {
	servers     int64
	used, limit cloud.Resources
}

func (l *hostLoad) add(h client.HostCapacity) {
	l.servers += h.Servers
	l.used = l.used.Plus(cloud.Resources{VCPUs: h.VCPUs.Used, RAMMiB: h.RAMMiB.Used, DiskGiB: h.DiskGiB.Used})
	l.limit = l.limit.Plus(cloud.Resources{VCPUs: h.VCPULimit, RAMMiB: h.RAMLimitMiB, DiskGiB: h.DiskLimitGiB})
}

func (l *hostLoad) cells() []string {
	cells := []string{fmt.Sprint(l.servers)}
	for _, kind := range []cloud.Resource{cloud.CPU, cloud.RAM, cloud.Disk} {
		cells = append(cells, fmt.Sprintf("%d/%d", l.used.Of(kind), l.limit.Of(kind)))
	}
	return cells
}

func showHost(s *session.Session) error {
	host, err := s.API.Host(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	found, err := s.API.SearchHosts(s.Ctx, client.HostSearch{Name: host.Name}, client.Page{Limit: 1})
	traits, traitsErr := s.API.Traits(s.Ctx, host.Name)
	capabilities, capabilitiesErr := s.API.Capabilities(s.Ctx, host.Name)
	fences, fencesErr := s.API.Fences(s.Ctx, host.Name)
	if err := cmp.Or(err, traitsErr, capabilitiesErr, fencesErr); err != nil {
		return err
	}
	h := append(found, client.HostCapacity{Host: host})[0]
	h.Volumes, h.VolumeSnapshots = host.Volumes, host.VolumeSnapshots
	servers, err := s.API.Servers(s.Ctx, client.ServerFilter{AllProjects: true, Host: h.Name})
	if err != nil {
		return err
	}
	names := make([]string, len(servers))
	for i, server := range servers {
		names[i] = server.Name
	}
	slices.SortFunc(names, natural.Compare)
	var t output.Table
	t.Field("Name", h.Name)
	t.Field("Zone", h.Zone)
	t.Field("State", hostState(h.Host))
	t.Field("Disabled because", h.DisabledReason)
	addFenceFields(&t, fences)
	t.Field("Last heartbeat", output.LocalTime(h.ReportedAt))
	t.Field("Hypervisor", h.Hypervisor)
	t.Field("Agent", cmp.Or(h.AgentVersion, "schema 7 or earlier"))
	t.Field("Capabilities", strings.Join(capabilities, ", "))
	t.Field("vCPUs", usage(h.VCPUs, h.VCPULimit))
	t.Field("RAM (MiB)", usage(h.RAMMiB, h.RAMLimitMiB))
	t.Field("Disk (GiB)", usage(h.DiskGiB, h.DiskLimitGiB))
	t.Field("Servers", strings.Join(names, ", "))
	if h.Volumes+h.VolumeSnapshots > 0 {
		t.Field("Outside servers", english.Plural(int(h.Volumes), "volume", "")+", "+
			english.Plural(int(h.VolumeSnapshots), "volume snapshot", ""))
	}
	t.Field("Traits", strings.Join(traits, ", "))
	return s.Print(struct {
		client.HostCapacity
		Traits       []string       `json:"traits"`
		Capabilities []string       `json:"capabilities"`
		Fences       []client.Fence `json:"fences,omitempty"`
	}{h, traits, capabilities, fences}, t)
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

// Commands returns `ferry host`, `ferry operation`, `ferry failover` and `ferry doctor`.
func Commands() []*cobra.Command {
	return []*cobra.Command{hostCommand(), operationCommand(), failoverCommand(), doctorCommand()}
}
