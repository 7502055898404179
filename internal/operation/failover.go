package operation

// The names of the steps of a failover.
const (
	StepFence    = "fence"
	StepEvacuate = "evacuate"
)

// Failover restarts all the servers of a dead host. Its subject is its own record, and not a server.
var Failover = &Operation{
	Action: "failover", Kind: "failover", Title: "Failover of a host", HostDown: Allow,
	Steps: []Step{
		{Name: StepFence, Label: "Wait for proof that the host is off"},
		{Name: StepEvacuate, Label: "Evacuate its servers"},
	},
}
