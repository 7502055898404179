package agents

import (
	"context"
	"slices"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// fitToAgent lists in the task the capabilities that it requires, and refuses it if the host's agent lacks
// any. machine is the one in the task's arguments, or nil. For an older agent, its pinned hardware is
// converted to a whole domain definition.
func (c *Client) fitToAgent(ctx context.Context, host string, task *wire.Task, machine *vm.Machine) error {
	task.Requires = append(task.Requires, wire.TaskCapabilities(task.Kind)...)
	if task.Lane != operation.MainLane {
		task.Requires = append(task.Requires, hosttrait.Lanes)
	}
	hasPlatform := false
	if machine != nil {
		task.Requires = append(task.Requires, machine.AgentNeeds()...)
		hasPlatform = machine.Hardware.Platform != ""
	}
	if len(task.Requires) == 0 && !hasPlatform {
		return nil
	}
	known, err := hosts.Get(c.db.Read(ctx), host)
	if fault.Is(err, fault.NotFound) {
		return nil // The silence policy decides what a removed host means for the step.
	} else if err != nil {
		return err
	}
	facts := known.Facts
	if err := wire.RequireCapabilities(host, facts.AgentVersion, task.Requires, facts.Offers); err != nil {
		// This counts as the agent's own refusal, since it proves just as well that the task had no effect.
		return reported{err}
	}
	// The agent checks the list again, but only against its capabilities, and those say nothing of Ceph.
	task.Requires = slices.DeleteFunc(task.Requires, func(t hosttrait.Trait) bool { return t.Kind() != hosttrait.Agent })
	if hasPlatform && !facts.Has(hosttrait.Devices) {
		machine.Hardware, err = domainxml.Join(*machine)
	}
	return err
}
