// Package hotplug changes the size of a running guest through libvirtd and the guest agent. Not for import by
// other programs.
package hotplug

import (
	"cmp"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

// Resizer implements virt.Resizer.
type Resizer struct{ client *connection.Client }

// New returns a resizer.
func New(client *connection.Client) Resizer { return Resizer{client} }

func (r Resizer) read(ctx context.Context, id string) (live *libvirtxml.Domain, text string, err error) {
	err = r.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		text, err = conn.DomainGetXMLDesc(domain, 0)
		return err
	})
	if err == nil {
		live, err = domainxml.Parse(text)
	}
	return live, text, err
}

// ReadSize takes the memory from what the guest has plugged in, not from what it has been asked to.
func (r Resizer) ReadSize(ctx context.Context, id string) (size virt.LiveSize, err error) {
	live, text, err := r.read(ctx, id)
	if err != nil {
		return size, err
	}
	// libvirtxml has no field for this element.
	var plugged struct {
		KiB int64 `xml:"devices>memory>target>current"`
	}
	size.Least, size.Most = definition.Bounds(live)
	size.Has.VCPUs, _ = definition.SizeOfDomain(live)
	err = xml.Unmarshal([]byte(text), &plugged)
	size.Has.RAMMiB = size.Least.RAMMiB + plugged.KiB>>10
	size.Agent = slices.ContainsFunc(live.Devices.Channels, func(c libvirtxml.DomainChannel) bool {
		return c.Target != nil && c.Target.VirtIO != nil && c.Target.VirtIO.Name == agentChannel &&
			c.Target.VirtIO.State == "connected"
	})
	return size, err
}

// RequestMemory changes the size that the virtio-mem device asks of the guest.
func (r Resizer) RequestMemory(ctx context.Context, id string, ramMiB int64) error {
	live, _, err := r.read(ctx, id)
	if err != nil {
		return err
	}
	least, _ := definition.Bounds(live)
	device, wanted := definition.MemoryDevice(live), uint(ramMiB-least.RAMMiB)<<10
	if device == nil || device.Target.Requested.Value == wanted {
		return nil
	}
	device.Target.Requested.Value = wanted
	text, err := device.Marshal()
	if err != nil {
		return err
	}
	return r.client.ChangeWithin(ctx, id, connection.SlowCall, func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainUpdateDeviceFlags(domain, text, lv.DomainDeviceModifyLive)
	})
}

// RequestVCPUs does not fail when libvirt stops waiting for the guest, since it still takes note of the removal.
func (r Resizer) RequestVCPUs(ctx context.Context, id string, vcpus int64) error {
	err := r.client.ChangeWithin(ctx, id, connection.SlowCall, func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainSetVcpusFlags(domain, uint32(vcpus), uint32(lv.DomainVCPULive))
	})
	if answer, _ := errors.AsType[lv.Error](err); lv.ErrorNumber(answer.Code) == lv.ErrOperationTimeout {
		return nil
	}
	return err
}

// HasMemoryDriver asks QEMU whether a driver has started the device. A QEMU before 7.2 cannot say.
func (r Resizer) HasMemoryDriver(ctx context.Context, id string) (bool, error) {
	const command = `{"execute": "x-query-virtio-status", "arguments": {"path": "/machine/peripheral/` +
		definition.MemoryAlias + `/virtio-backend"}}`
	var answer string
	err := r.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		answer, err = conn.QEMUDomainMonitorCommand(domain, command, 0)
		return err
	})
	var reply struct{ Return *struct{ Started bool } }
	err = cmp.Or(err, json.Unmarshal([]byte(answer), &reply))
	return reply.Return == nil || reply.Return.Started, err
}

// GrowDisk has QEMU grow the file, and tell the guest.
func (r Resizer) GrowDisk(ctx context.Context, id, path string, size int64) error {
	return r.client.ChangeWithin(ctx, id, connection.SlowCall, func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainBlockResize(domain, path, uint64(size), lv.DomainBlockResizeBytes)
	})
}

// BytesWritten adds up the disks by name, since the domain's total includes the firmware's variables.
func (r Resizer) BytesWritten(ctx context.Context, id string) (int64, error) {
	live, _, err := r.read(ctx, id)
	if err != nil {
		return 0, err
	}
	var total int64
	err = r.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		for _, disk := range live.Devices.Disks {
			_, _, _, written, _, err := conn.DomainBlockStats(domain, disk.Target.Dev)
			if err != nil {
				return err
			}
			total += written
		}
		return nil
	})
	return total, err
}
