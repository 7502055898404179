package guest

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// Guest is one server on the host, for the length of a task or a query.
type Guest struct {
	ID      string
	Journal *journal.Entry
	Files   disks.Files
	// Progress counts the bytes that the current task has worked through.
	Progress *tasks.Progress

	host       *Host
	hypervisor virt.Hypervisor
	log        *slog.Logger
	// senderAccepts lists the capabilities of the conductor that sent the task.
	senderAccepts []hosttrait.Trait
}

// ForTask returns the guest that a task is about.
func (h *Host) ForTask(task tasks.Task) *Guest {
	id := task.ServerID
	return &Guest{
		ID: id, Journal: h.Journal.Entry(id), Files: h.Store.Of(id), Progress: task.Progress,
		host: h, hypervisor: h.Hypervisor, log: h.Log, senderAccepts: task.Accepts,
	}
}

// Guest returns a guest outside any task.
func (h *Host) Guest(serverID string) *Guest {
	return h.ForTask(tasks.Task{ServerID: serverID, Progress: &tasks.Progress{}})
}

// Inspect asks the hypervisor for the server's domain, and updates the journal with the layers that it writes
// to. It refuses a domain that this agent did not define.
func (g *Guest) Inspect(ctx context.Context) (virt.Guest, error) {
	domain, err := g.hypervisor.Inspect(ctx, g.ID)
	if err != nil || domain.ID == "" {
		return domain, err
	}
	c, known := g.Journal.FindCopy(domain.Copy)
	if !known {
		return domain, fmt.Errorf("a domain with UUID %s exists here that this agent did not define", g.ID)
	}
	// The error is ignored here, because a disk that somebody else has attached prevents only a move.
	tops, _ := g.Files.TopsOf(c, domain)
	if !maps.Equal(tops, c.Tops) {
		err = g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Tops = tops })
	}
	return domain, err
}

// Load returns a copy with its present top layers, and whether the guest is running on it.
func (g *Guest) Load(ctx context.Context, copyID string) (c journal.Copy, running bool, err error) {
	domain, err := g.Inspect(ctx)
	if err != nil {
		return c, false, err
	}
	c, err = g.Journal.RequireCopy(copyID)
	return c, domain.Running && domain.Copy == copyID, err
}

// NoteRunning records that a copy has run in the host's present boot, even if this agent did not start it.
func (g *Guest) NoteRunning(copyID string) error {
	c, known := g.Journal.FindCopy(copyID)
	if known && c.BootID != g.host.BootID {
		return g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.BootID = g.host.BootID })
	}
	return nil
}

// CheckFit checks that the host can run the machine, because the scheduler's choice rested on an earlier
// heartbeat. It also refuses if a domain that this agent did not define has the server's UUID.
func (g *Guest) CheckFit(ctx context.Context, machine vm.Machine) error {
	domain, err := g.Inspect(ctx)
	if err != nil {
		return err
	}
	if err := g.host.Health.RequireFit(ctx); err != nil {
		return err
	}
	host, err := g.host.Describe(ctx, virt.Fresh)
	missing := hosttrait.Missing(machine.Needs(), host.Facts.Offers)
	if domain.ID != "" { // The guest's ports are here already, and work again once ovn-controller is back.
		missing = slices.DeleteFunc(missing, func(need hosttrait.Trait) bool { return need == hosttrait.OfferOVN })
	}
	if err == nil && len(missing) > 0 {
		return fault.New(fault.Refused, "the host lacks hardware or a network that the server needs").
			WithDetail("the host %s", hosttrait.DescribeMissing(missing))
	}
	return err
}

// pinOf returns a copy's pinned hardware, in a form that the conductor which sent the task can store.
func (g *Guest) pinOf(copyID string) (vm.Hardware, error) {
	c, _ := g.Journal.FindCopy(copyID)
	c.Machine.Hardware.Disks = c.Machine.Disks()
	if slices.Contains(g.senderAccepts, hosttrait.Devices) {
		return c.Machine.Hardware, nil
	}
	return domainxml.Join(c.Machine)
}
