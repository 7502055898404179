package operation

import "github.com/ferry/ferry/internal/cloud"

// The stored names of the steps on snapshots.
const (
	StepTakeSnapshot   = "take_snapshot"
	StepDeleteSnapshot = "delete_snapshot"
	StepRollback       = "rollback"
)

// A suspended guest's saved memory names its layers, so those cannot change.
var snapshotStates = []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Paused}

// TakeSnapshot keeps a server's disks as they are at one instant.
var TakeSnapshot = &Operation{
	Action: cloud.ActionSnapshot, Kind: "snapshot", Title: "Snapshot", Task: cloud.Snapshotting, From: snapshotStates,
	Steps: []Step{{Name: StepTakeSnapshot, Label: "Put new layers over the disks"}},
}

// DeleteSnapshot runs in the background, since its merge may take long.
var DeleteSnapshot = &Operation{
	Action: cloud.ActionDeleteSnapshot, Kind: "delete_snapshot", Title: "Deletion of a snapshot", Lane: DiskLane,
	From:  append(snapshotStates[:3:3], cloud.Errored),
	Steps: []Step{{Name: StepDeleteSnapshot, Label: "Merge the snapshot's layers"}},
}

// Rollback puts a server's disks back as they were in a snapshot.
var Rollback = &Operation{
	Action: cloud.ActionRollback, Kind: "rollback", Title: "Rollback", Task: cloud.RollingBack,
	From: []cloud.VMState{cloud.Active, cloud.Stopped},
	Steps: []Step{
		{Name: StepPowerOff, Label: "Stop the guest"},
		{Name: StepRollback, Label: "Go back to the snapshot"},
		{Name: StepPowerOn, Label: "Start the guest"},
		{Name: StepDeleteSnapshot, Label: "Delete what was replaced"},
	},
}

var snapshotOperations = []*Operation{TakeSnapshot, DeleteSnapshot, Rollback}
