package evacuation

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/dustin/go-humanize/english"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// planVolumes reads the server's volumes, and settles what becomes of the local ones if its disks are given up.
func (plan *evacuationPlan) planVolumes(read *gorm.DB, serverID string) (err error) {
	if len(plan.Machine.Volumes()) == 0 {
		return nil
	}
	plan.volumes, err = db.All[volumedb.Volume](read.Where("server_id = ?", serverID).Order("device"))
	if err != nil || !plan.request.LoseDisks {
		return err
	}
	restored := cmp.Or(plan.Replacement, &wire.NewCopy{}).BackupVolumes
	return plan.doWithout(func(disk string) bool { return restored[disk] == "" },
		"Instance %s would leave the local %s on its dead host.")
}

// requireVolumes makes sure that a standby which lacks a volume gives the guest no empty disk for it.
func (plan *evacuationPlan) requireVolumes(held wire.StandbyStatus) error {
	return plan.doWithout(func(disk string) bool { return !slices.Contains(held.Disks, disk) },
		"The standby of instance %s does not have the %s, which came after its last round.")
}

// doWithout takes the local volumes that lacks picks out of the plan, if the request allows that. Otherwise it
// refuses, in words that are given the server's id and the volumes.
func (plan *evacuationPlan) doWithout(lacks func(disk string) bool, refusal string) error {
	var left []volumedb.Volume
	var labels []string
	for _, v := range plan.volumes {
		if disk, _ := plan.Machine.Disk(v.Disk); !disk.IsLocalVolume() || !lacks(disk.Name) {
			continue
		} else if disk.Name == vm.RootDisk {
			return fault.New(fault.Invalid,
				"Instance %s boots from the local volume %s, which lies on its dead host. Only that host, shared storage, "+
					"a standby that has it, or a backup can bring it back.", plan.request.ServerID, v.Label())
		}
		left, labels = append(left, v), append(labels, v.Label())
	}
	if len(left) > 0 && !plan.request.LeaveVolumes {
		way := "add `--leave-volumes` to `ferry server evacuate`"
		if plan.Replacement != nil {
			way = "run `ferry volume detach --force` first"
		}
		return fault.New(fault.Invalid,
			refusal+" To go on without, %s; `ferry doctor --repair` gives the data back if the host returns.",
			plan.request.ServerID, english.PluralWord(len(left), "volume", "")+" "+english.WordSeries(labels, "and"), way)
	}
	for _, v := range left {
		plan.Machine, plan.leaves = plan.Machine.WithoutDisk(v.Disk), append(plan.leaves, v.ID)
		for _, at := range []*endpoint.Endpoint{&plan.Old, &plan.New} {
			at.Flavor.VolumeGiB -= v.SizeGiB
			at.Holds.DiskGiB -= v.SizeGiB
		}
	}
	return nil
}

// requireSameDevices refuses a plan from before the server's operation changed its volumes or its ports, which takes no
// new generation. The guest could otherwise start with one that another has by then.
func (plan *evacuationPlan) requireSameDevices(req *admission.Request) error {
	if plan.position.Op.ID == 0 && req.Server.OperationID == 0 {
		return nil
	}
	now, err := serverdb.MachineOf(req.Tx, &req.Server, req.Server.Flavor)
	if err == nil &&
		(!slices.Equal(now.Volumes(), plan.volumeDisks) || !reflect.DeepEqual(now.Hardware.NICs, plan.nics)) {
		return endpoint.ErrChanged(&req.Server)
	}
	return err
}

// leaveVolumes detaches the volumes that the plan does without. Their data is quarantined with the old copy.
func (plan *evacuationPlan) leaveVolumes(req *admission.Request) error {
	if len(plan.leaves) == 0 {
		return nil
	}
	const left = "its server was evacuated without it, and its data is on %s, which is down"
	cause := fault.New(fault.WrittenOff, left, "a host").
		WithDetail(left+". `ferry doctor --repair` recovers it once that host is back", plan.Old.Host)
	for _, id := range plan.leaves {
		v, err := volume.Lock(req.Tx, id)
		if err != nil {
			return err
		} else if !v.InServer() || v.ServerID != req.Server.ID {
			return endpoint.ErrChanged(&req.Server)
		} else if err := volume.LeaveIn(req.Tx, &v, plan.Old.Host, plan.Old.Copy, cause); err != nil {
			return err
		}
	}
	return db.Update(req.Tx, &serverdb.Server{ID: req.Server.ID, Flavor: plan.Old.Flavor}, "flavor")
}

// allInCeph reports whether no disk of the server lies on a host.
func (plan *evacuationPlan) allInCeph() bool { return len(plan.Machine.Sizes()) == 0 }

// placeFromCeph places a server whose disks any host with Ceph can open. Only its UEFI variables and its TPM's
// state are files. It goes where those are if it can, and does without the variables if it must.
func (s *Service) placeFromCeph(ctx context.Context, plan *evacuationPlan, commit func(placement.Offer) error) error {
	hardware := plan.Machine.Hardware
	if hardware.TPM != (vm.TPM{}) {
		return s.placeWithFiles(ctx, plan, commit)
	} else if hardware.UEFI && (!plan.localDisks || plan.standby.Copy != "") {
		if err := s.placeWithFiles(ctx, plan, commit); !fault.Is(err, fault.NoHost) && !fault.Is(err, fault.Invalid) {
			return err
		}
	}
	plan.Shared, plan.Standby, plan.Held, plan.FromCeph = false, "", wire.StandbyStatus{}, true
	return s.placer.Place(ctx, plan.placement, commit)
}

// blocklistStep is a step of its own, since it must never run again once the guest may have started.
func (s *Service) blocklistStep() runner.Step[evacuationState] {
	return runner.Step[evacuationState]{
		Name: operation.StepBlocklist,
		Host: func(state *evacuationState) string { return state.New.Host },
		Skip: func(state *evacuationState) bool { return len(endpoint.ImagesOf(state.Machine)) == 0 },
		Do: func(ctx context.Context, run *evacuationRun) error {
			_, err := endpoint.RunOrWriteOff(ctx, s.agents, run, run.State.New.Host, consequence,
				wire.Blocklist, wire.BlocklistArgs{Images: endpoint.ImagesOf(run.State.Machine)})
			return err
		},
	}
}

// leftBehind lists the disks that volumes which were detached by force have left in a copy.
func leftBehind(read *gorm.DB, serverID, copyID string) (disks []vm.Disk, _ error) {
	volumes, err := volumedb.LeftBehind(read, func(in volumedb.LeftIn) bool {
		return in.ServerID == serverID && in.Copy == copyID
	})
	for _, v := range volumes {
		disks = append(disks, vm.Disk{
			Name: v.LeftIn.Disk, Bytes: v.SizeGiB * cloud.GiB, Volume: vm.Volume{ID: v.ID, Backend: cloud.LocalBackend},
		})
	}
	return disks, err
}

// recordLeftOn records that a host has quarantined the disks that leftBehind lists, so that a delete spares them there.
func recordLeftOn(tx *gorm.DB, serverID, copyID, host string) error {
	volumes, err := volumedb.LeftBehind(tx, func(in volumedb.LeftIn) bool {
		return in.ServerID == serverID && in.Copy == copyID
	})
	for i := 0; i < len(volumes) && err == nil; i++ {
		var v volumedb.Volume
		if v, err = volume.Lock(tx, volumes[i].ID); err == nil && v.LeftIn != nil {
			v.LeftIn.Host = host
			err = volumedb.Update(tx, &v, "left_in")
		}
	}
	return err
}
