package operation

// The names of the steps of a fence.
const (
	StepCutPower   = "cut_power"
	StepConfirmOff = "confirm_off"
)

// Fence powers a host off through its fence devices. Its subject is the host, and not a server.
var Fence = &Operation{
	Action: "fenceHost", Kind: "fence_host", Title: "Fence of a host", HostDown: Allow,
	Steps: []Step{
		{Name: StepCutPower, Label: "Turn every fence device off"},
		{Name: StepConfirmOff, Label: "Confirm that every device is off"},
	},
}
