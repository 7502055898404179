package operation

import "github.com/ferry/ferry/internal/cloud"

// Resize moves a server to another flavor, on its own host or on another.
var Resize = &Operation{
	Action: cloud.ActionResize, Kind: "move", Title: "Resize", Task: cloud.ResizePrep,
	From:            []cloud.VMState{cloud.Active, cloud.Stopped},
	AdmissionEvents: []string{"conductor_migrate_server", "cold_migrate"},
	Steps: []Step{
		{Name: StepSchedule, Label: "Choose another host", Event: "cold_migrate"},
		{Name: StepQueue, Label: "Wait for a slot", Event: "compute_prep_resize"},
		checkSource.withEvent("compute_prep_resize"),
		{Name: StepPrepResize, Label: "Prepare the destination", Event: "compute_prep_resize"},
		sendBase.withEvent("compute_resize_instance"),
		{Name: StepPrecopy, Label: "Copy while it runs", Event: "compute_resize_instance"},
		{Name: StepBeforeScript, Label: "Run the before script"},
		{Name: StepResizeInstance, Label: "Stop, and send the rest", Event: "compute_resize_instance", SwitchesPower: true},
		{Name: StepFinishResize, Label: "Start the new copy", Event: "compute_finish_resize", SwitchesPower: true},
		keepCPU,
		{Name: StepAfterScript, Label: "Run the after script"},
	},
}

// Migrate is a resize to the same flavor on another host.
var Migrate = &Operation{
	Action: cloud.ActionMigrate, Kind: Resize.Kind, Title: "Migration", Task: Resize.Task,
	From: Resize.From, AdmissionEvents: Resize.AdmissionEvents, Steps: Resize.Steps,
}

// LiveMigrate moves a server to another host while it runs. It needs no confirm.
var LiveMigrate = &Operation{
	Action: cloud.ActionLiveMigrate, Kind: "live_move", Title: "Live migration", Task: cloud.LiveMigrating,
	From:            []cloud.VMState{cloud.Active, cloud.Paused},
	AdmissionEvents: []string{"conductor_live_migrate_instance"},
	Steps: []Step{
		{Name: StepSchedule, Label: "Choose another host", Event: "conductor_live_migrate_instance"},
		{Name: StepQueue, Label: "Wait for a slot", Event: "compute_check_can_live_migrate_source"},
		checkSource.withEvent("compute_check_can_live_migrate_source"),
		{Name: StepPrepResize, Label: "Prepare the destination", Event: "compute_pre_live_migration"},
		sendBase.withEvent("compute_pre_live_migration"),
		{Name: StepLivePrecopy, Label: "Copy the disks", Event: "compute_live_migration"},
		{Name: StepLiveMigrate, Label: "Send the memory, and hand over", Event: "compute_live_migration"},
		{Name: StepFinishMigration, Label: "Check the guest", Event: "compute_post_live_migration_at_destination"},
		{Name: StepDiscard, Label: "Delete the old copy", Event: "compute_post_live_migration_at_destination"},
		merge.withEvent("compute_post_live_migration_at_destination"),
	},
}

// Confirm makes a move final. As in Nova, it shows no task state. It needs the destination, to check that the
// new copy is whole, but not the source.
var Confirm = &Operation{
	Action: cloud.ActionConfirm, Kind: "confirm", Title: "Confirm",
	From: []cloud.VMState{cloud.Resized},
	Steps: []Step{
		{Name: StepCheckDestination, Label: "Check the new disk", Event: "compute_confirm_resize"},
		{Name: StepConfirmResize, Label: "Delete the old copy", Event: "compute_confirm_resize"},
		merge.withEvent("compute_confirm_resize"),
	},
}

// Revert undoes a move that has not been confirmed.
var Revert = &Operation{
	Action: cloud.ActionRevert, Kind: "revert", Title: "Revert", Task: cloud.ResizeReverting,
	From: []cloud.VMState{cloud.Resized}, HostDown: AllowIfForcedDown,
	Steps: []Step{
		checkSource.withEvent("compute_revert_resize"),
		{Name: StepRevertResize, Label: "Stop the new copy", Event: "compute_revert_resize", SwitchesPower: true},
		{Name: StepFinishRevert, Label: "Start the old copy", Event: "compute_finish_revert_resize", SwitchesPower: true},
		keepCPU,
		{Name: StepDiscard, Label: "Delete the new copy", Event: "compute_finish_revert_resize"},
		merge.withEvent("compute_finish_revert_resize"),
	},
}

// Evacuate restarts a server on another host after its own has been forced down, whatever state the server is
// in.
var Evacuate = &Operation{
	Action: cloud.ActionEvacuate, Kind: "evacuate", Title: "Evacuation", Task: cloud.Rebuilding, HostDown: Allow,
	Steps: []Step{
		{Name: StepExpectBase, Label: "Prepare for the base image"},
		sendBase,
		{Name: StepBlocklist, Label: "Shut the lost guest out of Ceph"},
		{Name: StepRebuild, Label: "Start on another host", Event: "compute_rebuild_instance"},
		keepCPU,
		merge.withEvent("compute_rebuild_instance"),
	},
}
