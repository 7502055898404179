package evacuation

import (
	"cmp"
	"context"
	"slices"

	"github.com/dustin/go-humanize/english"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

const forcedDetach = "`ferry volume detach --force`"

// localVolumes returns those of the plan's local volumes that lacks picks, as a list for a message.
func (plan *evacuationPlan) localVolumes(lacks func(disk string) bool) string {
	var labels []string
	for _, volume := range plan.volumes {
		if disk, _ := plan.Machine.Disk(volume.Disk); disk.IsLocalVolume() && lacks(disk.Name) {
			labels = append(labels, volume.Label())
		}
	}
	if len(labels) == 0 {
		return ""
	}
	return english.PluralWord(len(labels), "volume", "") + " " + english.WordSeries(labels, "and")
}

// planVolumes refuses an evacuation that would leave a local volume on the dead host.
func (plan *evacuationPlan) planVolumes(read *gorm.DB, serverID string) (err error) {
	if len(plan.Machine.Volumes()) == 0 {
		return nil
	}
	plan.volumes, err = db.All[volumedb.Volume](read.Where("server_id = ?", serverID).Order("device"))
	if err != nil || !plan.request.LoseDisks {
		return err
	}
	restored := cmp.Or(plan.Replacement, &wire.NewCopy{}).BackupVolumes
	left := plan.localVolumes(func(disk string) bool { return restored[disk] == "" })
	if root, _ := plan.Machine.Disk(vm.RootDisk); root.IsLocalVolume() && restored[vm.RootDisk] == "" {
		return fault.New(fault.Conflict,
			"Instance %s boots from the local volume %s, which lies on its dead host. Only that host, shared storage, "+
				"a standby or a backup can bring it back.", serverID, root.Volume.ID)
	} else if left != "" {
		return fault.New(fault.Conflict,
			"Instance %s would leave the local %s on its dead host. To go on without, run %s first; "+
				"`ferry doctor --repair` gives the data back if the host returns.", serverID, left, forcedDetach)
	}
	return nil
}

// requireVolumes refuses a standby that lacks a volume, since the guest must get neither an empty disk nor none.
func (plan *evacuationPlan) requireVolumes(held wire.StandbyStatus) error {
	lacking := plan.localVolumes(func(disk string) bool { return !slices.Contains(held.Disks, disk) })
	if lacking == "" {
		return nil
	}
	return fault.New(fault.Invalid,
		"The standby of instance %s does not have the %s, which came after its last round. To start it without, "+
			"run %s first; `ferry doctor --repair` gives the data back if the host returns.",
		plan.request.ServerID, lacking, forcedDetach)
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

// leftBehind lists the disks that forced detaches have left in a copy.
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
