package operation

// The steps that a server's own operations have only if it has volumes.
const (
	StepPrepVolumes     = "prep_volumes"
	StepKeepVolumes     = "keep_volumes"
	StepReimageVolume   = "reimage_volume"
	StepSnapshotVolumes = "snapshot_volumes"
)

var (
	prepVolumes = Step{Name: StepPrepVolumes, Label: "Make the volumes, or bring them to the host"}
	keepVolumes = Step{Name: StepKeepVolumes, Label: "Keep the volumes apart from the server"}
)
