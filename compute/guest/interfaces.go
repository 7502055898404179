package guest

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// plugInterface records a new NIC before the guest gets it, so that the copy knows of one which the guest keeps.
func (g *Guest) plugInterface(ctx context.Context, args wire.NICArgs) (none vm.DeviceAddress, _ error) {
	defer g.host.lockRestraints(g.ID, true)()
	c, domain, err := g.loadSettled(ctx, args.Copy)
	if has, known := c.Machine.NIC(args.NIC.MAC); err == nil && !known {
		err = g.saveNICs(&c, c.Machine.WithNIC(args.NIC))
	} else if has.Bridge == args.NIC.Bridge {
		// The domain keeps an interface as it is, so newer settings wait for the next start.
		args.NIC = has
	}
	if err == nil {
		err = g.connect(ctx, &c, domain, args.NIC)
	}
	if err != nil {
		return none, err
	}
	nic, _ := c.Machine.NIC(args.NIC.MAC)
	return nic.Device, nil
}

func (g *Guest) unplugInterface(ctx context.Context, args wire.NICArgs) error {
	defer g.host.lockRestraints(g.ID, true)()
	if _, known := g.Journal.FindCopy(args.Copy); !known {
		return nil
	}
	c, domain, err := g.loadSettled(ctx, args.Copy)
	if _, known := c.Machine.NIC(args.NIC.MAC); !known && fault.Is(err, fault.Conflict) {
		return nil // The plug that this undoes was refused for the same reason.
	} else if err == nil {
		err = g.disconnect(ctx, &c, domain, args.NIC.MAC)
	}
	if errors.Is(err, virt.ErrNotReleased) {
		return fault.New(fault.Conflict, "%v, so the server keeps the port. Try again, or stop the server first", err)
	}
	return err
}

// setNICs gives a stopped guest these NICs and no others. So it starts with the addresses that its ports have now,
// and never with a port that has gone to another server.
func (g *Guest) setNICs(ctx context.Context, copyID string, nics []vm.NIC) error {
	c, _ := g.Journal.FindCopy(copyID)
	if slices.EqualFunc(c.Machine.Hardware.NICs, nics, sameSettings) || !c.Role.MayStart() || c.Rescued {
		return nil
	}
	c, domain, err := g.loadDomain(ctx, copyID)
	if err != nil || domain.Running {
		return err
	}
	wanted := vm.Machine{Hardware: vm.Hardware{NICs: nics}}
	for _, has := range c.Machine.Hardware.NICs {
		if _, stays := wanted.NIC(has.MAC); !stays && err == nil {
			err = g.disconnect(ctx, &c, domain, has.MAC)
		}
	}
	for _, nic := range nics {
		if has, _ := c.Machine.NIC(nic.MAC); !sameSettings(has, nic) && err == nil {
			err = g.connect(ctx, &c, domain, nic)
		}
	}
	return err
}

func sameSettings(a, b vm.NIC) bool {
	a.Device = b.Device
	return reflect.DeepEqual(a, b)
}

func (g *Guest) connect(ctx context.Context, c *journal.Copy, domain virt.Guest, nic vm.NIC) (err error) {
	if err := g.splitPin(c); err != nil {
		return err
	}
	if has, known := c.Machine.NIC(nic.MAC); known {
		nic.Device = has.Device
	}
	if domain.Copy == c.ID {
		next := *c
		next.Machine = c.Machine.WithNIC(nic)
		if nic.Device, err = g.hypervisor.PlugNIC(ctx, g.definitionOf(next), nic.MAC); err != nil {
			return err
		}
	}
	return g.saveNICs(c, c.Machine.WithNIC(nic))
}

func (g *Guest) disconnect(ctx context.Context, c *journal.Copy, domain virt.Guest, mac string) error {
	if err := g.splitPin(c); err != nil {
		return err
	}
	next := *c
	next.Machine = c.Machine.WithoutNIC(mac)
	if domain.Copy == c.ID {
		if err := g.noteUnplug(c, mac, g.hypervisor.UnplugNIC(ctx, g.definitionOf(next), mac)); err != nil {
			return err
		}
	}
	return g.saveNICs(c, next.Machine)
}

// splitPin takes the interfaces out of a pin that an earlier release made. The next definition would bring them back as
// they were.
func (g *Guest) splitPin(c *journal.Copy) error {
	hardware, err := domainxml.Split(c.Machine)
	if err != nil || hardware.Pin() == c.Machine.Hardware.Pin() {
		return err
	}
	return g.Journal.UpdateCopy(c, func(c *journal.Copy) { c.Machine.Hardware = hardware })
}

// saveNICs leaves the config drive for the next start, since a running guest has it open.
func (g *Guest) saveNICs(c *journal.Copy, from vm.Machine) error {
	return g.Journal.UpdateCopy(c, func(c *journal.Copy) {
		c.Machine.Hardware.NICs, c.StaleConfigDrive = from.Hardware.NICs, true
	})
}
