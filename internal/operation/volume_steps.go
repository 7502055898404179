package operation

// The stored names of the steps on volumes that are tasks for an agent.
const (
	StepCreateVolume       = "create_volume"
	StepSnapshotVolume     = "snapshot_volume"
	StepDeleteVolume       = "delete_volume"
	StepGrowVolume         = "grow_volume"
	StepUploadVolume       = "upload_volume"
	StepExpectVolume       = "expect_volume"
	StepSendVolume         = "send_volume"
	StepAcceptVolume       = "accept_volume"
	StepAttachVolume       = "attach_volume"
	StepReleaseVolume      = "release_volume"
	StepForgetVolume       = "forget_volume"
	StepGrowAttachedVolume = "grow_attached_volume"
	StepCopyAttachedVolume = "copy_attached_volume"
)
