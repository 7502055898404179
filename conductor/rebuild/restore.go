package rebuild

import (
	"context"
	"slices"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/evacuation"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Restoration is what a restore over a server takes from a backup.
type Restoration struct {
	wire.ServerRequest
	// Image is the image that the server had at the backup, with all its properties.
	Image cloud.Image
	// Copy has the backup's machine, and tells the host how to fill the disks. Of the machine, only the hardware counts:
	// the server keeps its flavor and its config drive.
	Copy wire.NewCopy
	// Admitted, if set, runs in the transaction that stores the operation, once req.Operation is set.
	Admitted func(req *admission.Request) error
}

// Restore admits a restore over a server. If the server's host is forced down, it goes to another host.
func (s *Service) Restore(ctx context.Context, r Restoration) error {
	var d *draft
	var elsewhere bool
	err := s.Preview(ctx, r.ServerRequest, func(req *admission.Request) error {
		host, err := db.One[hostdb.Host](req.Tx.Where("name = ?", req.Server.Host), nil)
		elsewhere = host.ForcedDown
		if err != nil || elsewhere {
			return err
		}
		if err := req.Require(operation.RestoreOver); err != nil {
			return err
		}
		after := req.Server
		present, err := serverdb.MachineOf(req.Tx, &after, after.Flavor)
		if err != nil {
			return err
		}
		fresh, err := r.over(&after, present)
		if err == nil {
			d, err = s.plan(req, operation.RestoreOver, &after, fresh)
		}
		return err
	})
	switch {
	case err == nil && elsewhere:
		return s.evacuations.Replace(ctx, r.ServerRequest, evacuation.Replacement{
			Operation: operation.RestoreOver, Plan: r.over, Admitted: r.admitElsewhere,
		})
	case err != nil || d == nil:
		return err
	}
	d.admitted = r.Admitted
	return s.admit(ctx, r.ServerRequest, d)
}

// over gives the server the backup's image, and describes its new copy. That has the volumes and the
// ports of its present machine.
func (r Restoration) over(server *serverdb.Server, present vm.Machine) (fresh wire.NewCopy, err error) {
	fresh = r.Copy
	if fresh.BackupVolumes, err = volumesToRestore(r.Copy.Machine, present); err != nil {
		return fresh, err
	}
	fresh.Machine, err = withImage(server, r.Image, r.Copy.Machine.Hardware)
	fresh.Machine = withPresentVolumes(withPresentNICs(fresh.Machine, present), present)
	sizes := fresh.Machine.Sizes()
	for disk, size := range r.Copy.Machine.Sizes() {
		if was, _ := r.Copy.Machine.Disk(disk); !was.IsVolume() && size > sizes[disk] {
			return fresh, fault.New(fault.Invalid,
				"The backup's %s disk holds %d GiB, and flavor %s gives it %d. Resize the server, or restore to a new one.",
				disk, cloud.WholeGiB(size), server.Flavor.Name, cloud.WholeGiB(sizes[disk]))
		}
	}
	return fresh, err
}

func (r Restoration) admitElsewhere(req *admission.Request) error {
	if err := admitDisks(req, req.Server.Flavor.Needs(r.Image.Base)); err != nil || r.Admitted == nil {
		return err
	}
	return r.Admitted(req)
}

// volumesToRestore maps the disks of the volumes that a server still has to their disks in a backup.
func volumesToRestore(backup, present vm.Machine) (map[string]string, error) {
	restored := map[string]string{}
	for _, was := range backup.Volumes() {
		for _, disk := range present.Volumes() {
			switch {
			case disk.Volume.ID != was.Volume.ID || was.IsRemote():
			case disk.IsRemote():
				return nil, fault.New(fault.Conflict,
					"Volume %s has moved to Ceph since the backup, and a restore fills only local volumes. Change its type "+
						"back or detach it, or restore to a new server.", disk.Volume.ID)
			default:
				restored[disk.Name] = was.Name
			}
		}
	}
	return restored, nil
}

// withPresentVolumes gives a backup's machine the server's volumes in place of those that it had. They keep their
// devices, and their slots too unless the backup's platform is another or uses them otherwise.
func withPresentVolumes(restored, present vm.Machine) vm.Machine {
	if len(restored.Volumes())+len(present.Volumes()) == 0 {
		return restored
	}
	keepSlots := restored.Hardware.Pin() == present.Hardware.Pin()
	isTaken := func(address vm.DeviceAddress) bool {
		return slices.ContainsFunc(present.Volumes(), func(volume vm.Disk) bool {
			return address.Target != "" && address.Target == volume.Device.Target ||
				keepSlots && address.Slot != "" && address.Slot == volume.Device.Slot
		})
	}
	keepSlots = keepSlots &&
		!slices.ContainsFunc(restored.Hardware.NICs, func(nic vm.NIC) bool { return isTaken(nic.Device) })
	for _, disk := range restored.Disks() {
		if disk.IsVolume() && disk.Name != vm.RootDisk {
			restored = restored.WithoutDisk(disk.Name)
		} else if !disk.IsVolume() && isTaken(disk.Device) {
			disk.Device = vm.DeviceAddress{}
			restored = restored.WithDisk(disk)
		}
	}
	if !keepSlots {
		return withVolumesOf(present, restored)
	}
	for _, disk := range present.Volumes() {
		restored = restored.WithDisk(disk)
	}
	return restored
}

// withPresentNICs gives a backup's machine the server's ports in place of those that it had. One that the backup has
// too goes where the restored guest knows it. Any other gets a slot from the hypervisor, since its own may be taken.
func withPresentNICs(restored, present vm.Machine) vm.Machine {
	nics := slices.Clone(present.Hardware.NICs)
	for i := range nics {
		was, _ := restored.NIC(nics[i].MAC)
		nics[i].Device = was.Device
		if nics[i].UnderOVN() { // It may have been a user-mode NIC before a rebuild and a switch.
			nics[i].Device.Bus = ""
		}
	}
	restored.Hardware.NICs = nics
	return restored
}
