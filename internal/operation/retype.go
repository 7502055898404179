package operation

// The stored names of the steps that move a volume which a server's copy has to another backend.
const (
	StepMirrorVolume = "mirror_volume"
	StepSwitchVolume = "switch_volume"
	StepEndRetype    = "end_retype"
)

// RetypeVolume moves a volume to another backend. One that no server's copy has takes only the first step, and any
// other takes the rest.
var RetypeVolume = &Operation{
	Action: "retype_volume", Kind: "retype_volume", Title: "Retype of a volume", From: volumeStates,
	Steps: []Step{
		{Name: StepCreateVolume, Label: "Copy the volume", Event: swapEvent},
		{Name: StepMirrorVolume, Label: "Copy the volume beside the guest", Event: swapEvent},
		{Name: StepSwitchVolume, Label: "Switch to the copy", Event: swapEvent},
		{Name: StepEndRetype, Label: "Clear the old disk away", Event: swapEvent},
	},
}

const swapEvent = "compute_swap_volume"
