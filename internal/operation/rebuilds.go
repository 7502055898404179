package operation

import "github.com/ferry/ferry/internal/cloud"

// The steps of a rebuild, a rescue and a shelve.
const (
	StepPrepRebuild  = "prep_rebuild"
	StepSetAside     = "set_aside"
	StepPrepRescue   = "prep_rescue"
	StepRescue       = "rescue"
	StepUnrescue     = "unrescue"
	StepShelve       = "shelve"
	StepSaveDisks    = "save_disks"
	StepPrepUnshelve = "prep_unshelve"
	StepUnshelve     = "unshelve"
)

var rebuildOperations = []*Operation{
	Rebuild, RestoreOver, Rescue, Unrescue, Shelve, Offload, OffloadWithVolumes, Unshelve,
}

// Rebuild gives a server new disks from an image.
var Rebuild = &Operation{
	Action: cloud.ActionRebuild, Kind: "rebuild", Title: "Rebuild", Task: cloud.Rebuilding,
	From: []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Errored},
	Steps: []Step{
		{Name: StepReimageVolume, Label: "Make the boot volume's new data", Event: "compute_rebuild_instance"},
		{Name: StepPrepRebuild, Label: "Make the new disks", Event: "compute_rebuild_instance"},
		{Name: StepSetAside, Label: "Stop the guest", Event: "compute_rebuild_instance"},
		{Name: StepRebuild, Label: "Switch to the new disks", Event: "compute_rebuild_instance"},
		{Name: StepDiscard, Label: "Delete the old disks", Event: "compute_rebuild_instance"},
	},
}

// RestoreOver is a rebuild from a backup. If the server's host is forced down, it runs as an evacuation.
var RestoreOver = &Operation{
	Action: cloud.ActionRestoreOver, Kind: Rebuild.Kind, Title: "Restore", Task: cloud.Rebuilding,
	From: Rebuild.From, Steps: Rebuild.Steps,
}

// Rescue boots a server from a rescue image, with its own disks attached.
var Rescue = &Operation{
	Action: cloud.ActionRescue, Kind: "rescue", Title: "Rescue", Task: cloud.Rescuing,
	From: []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Errored},
	Steps: []Step{
		{Name: StepPrepRescue, Label: "Make the rescue disk", Event: "compute_rescue_instance"},
		{Name: StepRescue, Label: "Restart the guest from the rescue disk", Event: "compute_rescue_instance"},
	},
}

// Unrescue boots a rescued server from its own disk again.
var Unrescue = &Operation{
	Action: cloud.ActionUnrescue, Kind: "unrescue", Title: "Unrescue", Task: cloud.Unrescuing,
	From: []cloud.VMState{cloud.Rescued},
	Steps: []Step{
		{Name: StepUnrescue, Label: "Restart the guest from its own disk", Event: "compute_unrescue_instance"},
	},
}

// Shelve stops a server, and saves its disks as images.
var Shelve = &Operation{
	Action: cloud.ActionShelve, Kind: "shelve", Title: "Shelve", Task: cloud.Shelving,
	From: []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Paused, cloud.Suspended},
	Steps: []Step{
		{Name: StepShelve, Label: "Stop the guest", Event: "compute_shelve_instance"},
		{Name: StepSaveDisks, Label: "Save the disks as images", Event: "compute_shelve_instance"},
		keepVolumes.withEvent("compute_shelve_offload_instance"),
	},
}

// Offload frees a shelved server's host. A cleanup deletes the copy there, so the host need not be up.
var Offload = &Operation{
	Action: cloud.ActionOffload, Kind: EditKind, Title: "Offload", HostDown: Allow,
	From: []cloud.VMState{cloud.Shelved},
}

// OffloadWithVolumes is the offload of a server with local volumes, which its host must first take out of its copy.
var OffloadWithVolumes = &Operation{
	Action: Offload.Action, Kind: "offload", Title: Offload.Title, Task: cloud.ShelvingOffload, From: Offload.From,
	Steps: []Step{keepVolumes.withEvent("compute_shelve_offload_instance")},
}

// Unshelve starts a shelved server again, on its host if it still has one that is up.
var Unshelve = &Operation{
	Action: cloud.ActionUnshelve, Kind: "unshelve", Title: "Unshelve", Task: cloud.Unshelving, HostDown: Allow,
	From: []cloud.VMState{cloud.Shelved, cloud.ShelvedOffloaded},
	Steps: []Step{
		prepVolumes.withEvent("compute_unshelve_instance"),
		{Name: StepPrepUnshelve, Label: "Make the disks from their images", Event: "compute_unshelve_instance"},
		{Name: StepUnshelve, Label: "Start the guest", Event: "compute_unshelve_instance"},
		keepCPU,
	},
}
