package operation

import "github.com/ferry/ferry/internal/cloud"

// The names of the steps that work on backups.
const (
	StepStoreDisks   = "store_disks"
	StepVerifyBackup = "verify_backup"
	StepDeleteBackup = "delete_backup"
	StepFreeSpace    = "free_space"
)

// Backup copies a server's disks to the backup store. It can take hours, so it runs in the background.
var Backup = &Operation{
	Action: "backup", Kind: "backup", Title: "Backup", Lane: DiskLane,
	From:  []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Paused, cloud.Suspended},
	Steps: []Step{{Name: StepStoreDisks, Label: "Copy the disks to the backup store"}},
}

// VerifyBackup reads all that a backup needs. Its subject is the backup, and not a server.
var VerifyBackup = &Operation{
	Action: "verifyBackup", Kind: "verify_backup", Title: "Verification of a backup", HostDown: Allow,
	Steps: []Step{{Name: StepVerifyBackup, Label: "Read and check every piece"}},
}

// DeleteBackup deletes a backup. Its subject is the backup too.
var DeleteBackup = &Operation{
	Action: "deleteBackup", Kind: "delete_backup", Title: "Deletion of a backup", HostDown: Allow,
	Steps: []Step{
		{Name: StepDeleteBackup, Label: "Remove it from the store"},
		{Name: StepFreeSpace, Label: "Delete the pieces that no backup needs"},
	},
}

var backupOperations = []*Operation{Backup, VerifyBackup, DeleteBackup}
