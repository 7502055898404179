package operation

import "github.com/ferry/ferry/internal/cloud"

// The stored names of the steps on volumes that are not one task.
const (
	StepBringVolume = "bring_volume"
	StepDropVolume  = "drop_volume"
)

// An operation on a volume has the volume as its subject, or its server if it has one. From applies to that server.
// None of the states allows a change during a move or a rescue, or to the disks that a suspended guest remembers.
var (
	volumeStates = []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Paused, cloud.Shelved, cloud.ShelvedOffloaded}
	// These are the states of a server whose disks can be read.
	readableStates = append(volumeStates[:5:5], cloud.Suspended, cloud.Errored)

	bringVolume = Step{Name: StepBringVolume, Label: "Bring the volume to the host"}
)

// CreateVolume makes a volume. It has a server as its subject only to copy one of that server's local volumes.
var CreateVolume = &Operation{
	Action: "create_volume", Kind: "create_volume", Title: "Creation of a volume", Lane: DiskLane, From: readableStates,
	Steps: []Step{{Name: StepCreateVolume, Label: "Make the volume"}},
}

// SnapshotVolume keeps a volume's data as it is at one instant.
var SnapshotVolume = &Operation{
	Action: "snapshot_volume", Kind: CreateVolume.Kind, Title: "Snapshot of a volume", Lane: DiskLane,
	From: readableStates, Steps: []Step{{Name: StepCreateVolume, Label: "Make the snapshot"}},
}

// DeleteVolume deletes a volume with its snapshots, or one snapshot.
var DeleteVolume = &Operation{
	Action: "delete_volume", Kind: "delete_volume", Title: "Deletion of a volume", HostDown: Allow,
	Steps: []Step{{Name: StepDeleteVolume, Label: "Delete the data"}},
}

// ExtendVolume grows a volume.
var ExtendVolume = &Operation{
	Action: "extend_volume", Kind: "extend_volume", Title: "Extension of a volume", From: volumeStates,
	Steps: []Step{{Name: StepGrowVolume, Label: "Grow the volume", Event: "compute_extend_volume"}},
}

// UploadVolume saves a volume as an image.
var UploadVolume = &Operation{
	Action: "upload_volume", Kind: "upload_volume", Title: "Image of a volume", From: readableStates,
	Steps: []Step{{Name: StepUploadVolume, Label: "Copy the volume into the image"}},
}

// MoveVolume takes a local volume or snapshot that lies outside any server to another host.
var MoveVolume = &Operation{
	Action: "move_volume", Kind: "move_volume", Title: "Move of a volume", From: readableStates,
	Steps: []Step{bringVolume},
}

// AttachVolume gives a server a volume. As in Nova, it shows no task state.
var AttachVolume = &Operation{
	Action: "attach_volume", Kind: "attach_volume", Title: "Attachment of a volume", From: volumeStates,
	Steps: []Step{
		bringVolume.withEvent("compute_attach_volume"),
		{Name: StepAttachVolume, Label: "Plug the volume in", Event: "compute_attach_volume"},
	},
}

// DetachVolume takes a volume from its server.
var DetachVolume = &Operation{
	Action: "detach_volume", Kind: "detach_volume", Title: "Detachment of a volume",
	From: append(volumeStates[:5:5], cloud.Errored),
	Steps: []Step{
		{Name: StepReleaseVolume, Label: "Unplug the volume", Event: "compute_detach_volume"},
		{Name: StepForgetVolume, Label: "Take it out of the server", Event: "compute_detach_volume"},
	},
}

// ForceDetachVolume takes a volume from a server whose host is dead. It holds the server until that host has
// forgotten the disk, so the guest cannot start there with a volume that another now has.
var ForceDetachVolume = &Operation{
	Action: DetachVolume.Action, Kind: "force_detach_volume", Title: DetachVolume.Title, From: DetachVolume.From,
	HostDown: Allow,
	Steps: []Step{
		{Name: StepBlocklist, Label: "Cut the dead host off from Ceph", Event: "compute_detach_volume"},
		{Name: StepForgetVolume, Label: "Wait for the host to give the disk up", Event: "compute_detach_volume"},
	},
}

// CleanupVolume deletes data that no volume's row names any more. It has no action, so users do not see it.
var CleanupVolume = &Operation{
	Kind: "tidy_volume", Title: Cleanup.Title, HostDown: Allow,
	Steps: []Step{{Name: StepDropVolume, Label: "Delete a copy of a volume"}},
}

var volumeOperations = []*Operation{
	CreateVolume, SnapshotVolume, DeleteVolume, ExtendVolume, UploadVolume, MoveVolume, AttachVolume, DetachVolume,
	ForceDetachVolume, CleanupVolume, RetypeVolume,
}
