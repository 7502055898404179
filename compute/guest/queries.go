package guest

import (
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

const (
	// maxConsoleBytes is the same limit that Nova puts on a console log.
	maxConsoleBytes = 100 << 10
	dialTimeout     = 2 * time.Second
)

// InspectGuest reports a guest's power state.
func (h *Host) InspectGuest(ctx context.Context, query wire.GuestQuery) (wire.GuestPower, error) {
	domain, err := h.Hypervisor.Inspect(ctx, query.ServerID)
	c, _ := h.Journal.Entry(query.ServerID).FindCopy(domain.Copy)
	return wire.GuestPower{Running: domain.Running, HostRebooted: c.BootID != "" && c.BootID != h.BootID}, err
}

// ConsoleLog returns the end of the serial output of the server's newest copy.
func (h *Host) ConsoleLog(_ context.Context, query wire.GuestQuery) (wire.Console, error) {
	g := h.Guest(query.ServerID)
	for _, c := range slices.Backward(g.Journal.Copies()) {
		if c.Role == journal.Quarantined || c.Role == journal.Standby {
			continue
		}
		output, err := g.ConsoleOf(c)
		return wire.Console{Output: output}, err
	}
	return wire.Console{}, fault.New(fault.Conflict, "the server is not on its host yet")
}

// KeepConsole stores what the guest printed on its former host, as the older part of a copy's console log.
func (g *Guest) KeepConsole(c journal.Copy, output string) error {
	return os.WriteFile(g.Files.Dir(c).Join(layers.OlderConsoleName), []byte(output), 0o600)
}

// ConsoleOf returns the end of a copy's console log.
func (g *Guest) ConsoleOf(c journal.Copy) (string, error) {
	path := g.Files.Dir(c).Join(layers.ConsoleName)
	// An adopted guest writes to its old log until it first starts from a definition that Ferry made.
	if !disks.Exists(path) && c.Adopted.Console != "" {
		path = c.Adopted.Console
	}
	tail, err := layers.ConsoleTail(path, maxConsoleBytes)
	return strings.ToValidUTF8(string(tail), "\uFFFD"), err
}

// DescribeCopy returns the machine that the journal has for a copy.
func (h *Host) DescribeCopy(_ context.Context, query wire.CopyQuery) (vm.Machine, error) {
	c, err := h.Journal.Entry(query.ServerID).RequireCopy(query.Copy)
	return c.Machine, err
}

// ProbeLife runs a life check on a guest. A TCP check connects from this host, because a conductor may not be
// on the guests' networks.
func (h *Host) ProbeLife(ctx context.Context, query wire.LifeQuery) (bool, error) {
	domain, err := h.Hypervisor.Inspect(ctx, query.ServerID)
	if err != nil || !domain.Running {
		return false, err
	}
	if query.Kind != hostop.LifeByTCP || h.Simulated {
		return h.Hypervisor.ShowsLife(ctx, query.ServerID, query.Kind)
	}
	conn, _ := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", query.Address.String())
	if conn == nil {
		return false, nil
	}
	return true, conn.Close()
}

// Inventory lists the host's copies, domains and files. It changes nothing, and leaves the judging to the
// doctor.
func (h *Host) Inventory(ctx context.Context) (wire.Inventory, error) {
	inventory := wire.Inventory{Path: h.Store.Instances}
	domains, err := h.Hypervisor.List(ctx)
	if err != nil {
		return inventory, err
	}
	byID := map[string]virt.Guest{}
	for _, domain := range domains {
		byID[domain.ID] = domain
		inventory.Domains = append(inventory.Domains,
			wire.InventoryDomain{ID: domain.ID, Copy: domain.Copy, Running: domain.Running, Size: domain.Size})
	}
	for serverID, c := range h.Journal.Copies() {
		inventory.Copies = append(inventory.Copies, h.Store.Of(serverID).Describe(c, byID[serverID]))
	}
	inventory.Entries, err = h.Store.ListEntries()
	return inventory, err
}
