package operation

import "github.com/ferry/ferry/internal/cloud"

// SimpleKind is the stored kind of every simple operation.
const SimpleKind = "pause"

// SimpleOperations lists the operations that are one task on the server's host.
var SimpleOperations = []*Operation{
	{
		Action: cloud.ActionPause, Kind: SimpleKind, Title: "Pause", Task: cloud.Pausing, BesideBackground: true,
		From: []cloud.VMState{cloud.Active},
		Steps: []Step{
			{Name: string(cloud.ActionPause), Label: "Stop the guest's processors", Event: "compute_pause_instance"},
		},
		Simple: &Simple{
			Help: "Stop servers' processors, and keep their memory", To: cloud.Paused, Undo: cloud.ActionUnpause,
		},
	},
	{
		Action: cloud.ActionUnpause, Kind: SimpleKind, Title: "Unpause", Task: cloud.Unpausing, BesideBackground: true,
		From: []cloud.VMState{cloud.Paused},
		Steps: []Step{
			{Name: string(cloud.ActionUnpause), Label: "Start the guest's processors", Event: "compute_unpause_instance"},
		},
		Simple: &Simple{Help: "Let paused servers run on", To: cloud.Active, Undo: cloud.ActionPause},
	},
	{
		Action: cloud.ActionSuspend, Kind: SimpleKind, Title: "Suspend", Task: cloud.Suspending,
		From: []cloud.VMState{cloud.Active},
		Steps: []Step{
			{Name: string(cloud.ActionSuspend), Label: "Save the guest's memory", Event: "compute_suspend_instance"},
		},
		Simple: &Simple{
			Help: "Save servers' memory on their hosts, and stop them", To: cloud.Suspended, Undo: cloud.ActionResume,
		},
	},
	{
		Action: cloud.ActionResume, Kind: SimpleKind, Title: "Resume", Task: cloud.Resuming,
		From: []cloud.VMState{cloud.Suspended},
		Steps: []Step{
			{Name: string(cloud.ActionResume), Label: "Load the guest's memory", Event: "compute_resume_instance"},
		},
		Simple: &Simple{
			Help: "Start suspended servers from their saved memory", To: cloud.Active, Undo: cloud.ActionSuspend,
		},
	},
}
