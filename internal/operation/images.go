package operation

import "github.com/ferry/ferry/internal/cloud"

// StepUploadImage is the stored name of the step that saves a disk as an image.
const StepUploadImage = "upload_image"

var uploadImage = Step{Name: StepUploadImage, Label: "Copy the disk into the image"}

// CreateImage saves a server's root disk as an image, and leaves the guest as it is.
var CreateImage = &Operation{
	Action: "createImage", Kind: "image", Title: "Image", Task: "image_uploading",
	From:  []cloud.VMState{cloud.Active, cloud.Stopped, cloud.Paused, cloud.Suspended},
	Steps: []Step{uploadImage.withEvent("compute_snapshot_instance")},
}

// CreateImageOfVolumes is CreateImage for a server that boots from a volume. The image only names the snapshots.
var CreateImageOfVolumes = &Operation{
	Action: CreateImage.Action, Kind: "image_of_volumes", Title: CreateImage.Title, Task: "image_snapshot",
	From:  CreateImage.From,
	Steps: []Step{{Name: StepSnapshotVolumes, Label: "Take a snapshot of each volume", Event: "api_snapshot_instance"}},
}

// CreateBackupImage is Nova's createBackup: a CreateImage after which the server's oldest such images are deleted.
var CreateBackupImage = &Operation{
	Action: "createBackup", Kind: CreateImage.Kind, Title: "Backup image", Task: "image_backup",
	From:  CreateImage.From,
	Steps: []Step{uploadImage.withEvent("compute_backup_instance")},
}

var imageOperations = []*Operation{CreateImage, CreateImageOfVolumes, CreateBackupImage}
