package operation

import "github.com/ferry/ferry/internal/cloud"

// StepVerifyStandby is the stored name of the step that compares a standby with its guest.
const StepVerifyStandby = "verify_standby"

var protectableStates = []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Paused, cloud.Suspended}

// Protect gives a server a standby. It is over once admitted, and the agents then make the copy.
var Protect = &Operation{
	Action: "protect", Kind: EditKind, Title: "Protection", From: protectableStates, BesideBackground: true,
}

// Unprotect gives a server's standby up.
var Unprotect = &Operation{
	Action: "unprotect", Kind: EditKind, Title: "End of the protection", HostDown: Allow, BesideBackground: true,
	From: append(protectableStates[:4:4],
		cloud.Resized, cloud.Rescued, cloud.Errored, cloud.Shelved, cloud.ShelvedOffloaded),
}

// VerifyStandby reads all the disks on both hosts, so it runs in the background.
var VerifyStandby = &Operation{
	Action: "verifyStandby", Kind: "verify_standby", Title: "Verification of the standby", Lane: DiskLane,
	From:  protectableStates,
	Steps: []Step{{Name: StepVerifyStandby, Label: "Compare every block with the standby"}},
}

var standbyOperations = []*Operation{Protect, Unprotect, VerifyStandby}
