package operation

import "github.com/ferry/ferry/internal/cloud"

// The stored names of the steps on a server's ports.
const (
	StepPlugInterface   = "plug_interface"
	StepUnplugInterface = "unplug_interface"
)

// AttachInterface gives a server a port. It is allowed whenever a volume's attachment is, and shows no task state.
var AttachInterface = &Operation{
	Action: "attach_interface", Kind: "attach_interface", Title: "Attachment of an interface", From: volumeStates,
	Steps: []Step{{Name: StepPlugInterface, Label: "Plug the interface in", Event: "compute_attach_interface"}},
}

// DetachInterface takes a port from its server.
var DetachInterface = &Operation{
	Action: "detach_interface", Kind: "detach_interface", Title: "Detachment of an interface",
	From:  append(volumeStates[:5:5], cloud.Errored),
	Steps: []Step{{Name: StepUnplugInterface, Label: "Unplug the interface", Event: "compute_detach_interface"}},
}

// SwitchInterface takes a port from its bridge to OVN, with the same MAC address and the same addresses.
var SwitchInterface = &Operation{
	Action: "switch_interface", Kind: "switch_interface", Title: "Switch of an interface to OVN",
	From:  DetachInterface.From,
	Steps: []Step{{Name: StepPlugInterface, Label: "Connect the interface to OVN"}},
}

var interfaceOperations = []*Operation{AttachInterface, DetachInterface, SwitchInterface}
