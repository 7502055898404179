package operation

import "github.com/ferry/ferry/internal/cloud"

// Create builds a server.
var Create = &Operation{
	Action: cloud.ActionCreate, Kind: "build", Title: "Build", Task: cloud.Scheduling, HostDown: Allow,
	Steps: []Step{
		{Name: StepSchedule, Label: "Choose a host", Event: "conductor_schedule_and_build_instances"},
		prepVolumes.withEvent("compute__do_build_and_run_instance"),
		{Name: StepSpawn, Label: "Make the disks and start the guest", Event: "compute__do_build_and_run_instance"},
	},
}

// Delete is admitted in any state, and takes the place of all work that is under way.
var Delete = &Operation{
	Action: cloud.ActionDelete, Kind: "delete", Title: "Delete", Task: cloud.Deleting, HostDown: Allow,
	Steps: []Step{
		keepVolumes.withEvent("compute_terminate_instance"),
		{Name: StepTerminate, Label: "Remove it from the hosts that answer", Event: "compute_terminate_instance"},
		{Name: StepPurge, Label: "Wait for the other hosts", Event: "compute_terminate_instance"},
	},
}

// Start powers a stopped server on.
var Start = &Operation{
	Action: cloud.ActionStart, Kind: "power", Title: "Start", Task: cloud.PoweringOn, BesideBackground: true,
	From:  []cloud.VMState{cloud.Stopped},
	Steps: []Step{powerOn.withEvent("compute_start_instance"), keepCPU},
}

// Stop shuts a server down.
var Stop = &Operation{
	Action: cloud.ActionStop, Kind: Start.Kind, Title: "Stop", Task: cloud.PoweringOff, BesideBackground: true,
	From:  []cloud.VMState{cloud.Active, cloud.Errored},
	Steps: []Step{powerOff.withEvent("compute_stop_instance")},
}

// Reboot shuts a server down and starts it again.
var Reboot = &Operation{
	Action: cloud.ActionReboot, Kind: "reboot", Title: "Reboot", Task: cloud.Rebooting, BesideBackground: true,
	From:  []cloud.VMState{cloud.Active},
	Steps: []Step{powerOff.withEvent("compute_reboot_instance"), powerOn.withEvent("compute_reboot_instance"), keepCPU},
}

// HardReboot cuts the power at once, and brings a guest back from any idle state.
var HardReboot = &Operation{
	Action: Reboot.Action, Kind: Reboot.Kind, Title: "Hard reboot", Task: cloud.RebootingHard, BesideBackground: true,
	From:  []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Paused, cloud.Suspended, cloud.Errored},
	Steps: Reboot.Steps,
}

// Adopt makes a server of a domain that Ferry did not create.
var Adopt = &Operation{
	Action: cloud.ActionAdopt, Kind: "adopt", Title: "Adoption", Task: cloud.Spawning,
	Steps: []Step{{Name: StepAdopt, Label: "Take the domain over"}},
}

// Repair repairs one server for `ferry doctor --repair`.
var Repair = &Operation{
	Action: cloud.ActionRepair, Kind: "repair", Title: "Repair",
	Steps: []Step{
		{Name: StepDefine, Label: "Define the domain again"},
		merge,
		{Name: StepAttachVolume, Label: "Plug a volume in again"},
		{Name: StepReleaseVolume, Label: "Give a volume its data back"},
		{Name: StepForgetVolume, Label: "Take the volume out of the copy"},
	},
}

// BackgroundRepair is a repair that only merges. A merge can take hours, so it leaves the owner free to stop,
// start and reboot the server.
var BackgroundRepair = &Operation{
	Action: Repair.Action, Kind: Repair.Kind, Title: Repair.Title, Lane: DiskLane, Steps: []Step{merge},
}

// EditKind is the kind of the operations that only change a server's record, and so have no steps.
const EditKind = "edit"

// ResetState puts a server into the error state, or takes it out again.
var ResetState = &Operation{
	Action: cloud.ActionReset, Kind: EditKind, Title: "Reset of the state", HostDown: Allow, BesideBackground: true,
	From: []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Paused, cloud.Suspended, cloud.Errored},
}

// Cleanup removes a copy that will never be the guest again. It has no action, so users do not see it.
var Cleanup = &Operation{
	Kind: "tidy", Title: "Cleanup", HostDown: Allow,
	Steps: []Step{{Name: StepRetire, Label: "Delete or quarantine a copy"}},
}
