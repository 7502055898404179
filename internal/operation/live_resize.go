package operation

import (
	"slices"

	"github.com/ferry/ferry/internal/cloud"
)

// LiveResize changes a running guest's vCPUs and memory, after a live migration if its host has no room.
var LiveResize = &Operation{
	Action: cloud.ActionResize, Kind: "live_resize", Title: Resize.Title, Task: Resize.Task,
	From: []cloud.VMState{cloud.Active}, AdmissionEvents: Resize.AdmissionEvents,
	Steps: append(slices.Clip(LiveMigrate.Steps), hotPlug.withEvent("compute_finish_resize")),
}

// LiveConfirm makes a live resize final, and only then grows the disks, since they cannot shrink again.
var LiveConfirm = &Operation{
	Action: cloud.ActionConfirm, Kind: "live_confirm", Title: Confirm.Title, From: Confirm.From,
	Steps: []Step{
		hotPlug.withEvent("compute_confirm_resize"),
		{Name: StepGrowDisks, Label: "Grow the disks", Event: "compute_confirm_resize"},
		{Name: StepGrowFilesystem, Label: "Grow the filesystem", Event: "compute_confirm_resize"},
	},
}

// LiveRevert takes a live resize back, on the host where the guest is now.
var LiveRevert = &Operation{
	Action: cloud.ActionRevert, Kind: "live_revert", Title: Revert.Title, Task: Revert.Task, From: Revert.From,
	Steps: []Step{hotPlug.withEvent("compute_revert_resize")},
}

// RevertKeepingWrites moves a server back to its old host and flavor, with what it has written since.
var RevertKeepingWrites = &Operation{
	Action: cloud.ActionRevert, Kind: "return", Title: Revert.Title, Task: Revert.Task, From: Revert.From,
	Steps: []Step{
		checkSource.withEvent("compute_revert_resize"),
		{Name: StepPrepReturn, Label: "Prepare the old host", Event: "compute_revert_resize"},
		{Name: StepPrecopy, Label: "Send the changes while it runs", Event: "compute_revert_resize"},
		{Name: StepResizeInstance, Label: "Stop, and send the rest", Event: "compute_revert_resize", SwitchesPower: true},
		{
			Name:          StepFinishResize,
			Label:         "Start on the old host",
			Event:         "compute_finish_revert_resize",
			SwitchesPower: true,
		},
		keepCPU,
		{Name: StepDiscard, Label: "Delete the new copy", Event: "compute_finish_revert_resize"},
		{Name: StepDiscardKept, Label: "Release the old copy", Event: "compute_finish_revert_resize"},
		merge.withEvent("compute_finish_revert_resize"),
	},
}

// RevertKeepingVolumes is the revert of a server with local volumes. Only their writes go back with it.
var RevertKeepingVolumes = &Operation{
	Action: cloud.ActionRevert, Kind: "return_volumes", Title: Revert.Title, Task: Revert.Task, From: Revert.From,
	Steps: RevertKeepingWrites.Steps,
}

var hotPlug = Step{Name: StepHotPlug, Label: "Set the vCPUs and the memory"}
