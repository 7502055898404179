package wire

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

// schema7Tasks are the tasks that every agent knows, even one that reports no capabilities. This list never
// changes.
var schema7Tasks = strings.Fields(`spawn power_on power_off pause unpause suspend resume destroy check_copy
	prep_resize send_base precopy resize_instance finish_resize halt restore discard merge adopt disown inherit
	retire preserve`)

// TaskCapabilities lists what an agent must report to be given a task of a kind: nothing for a task that
// every agent knows, and otherwise the task's own name.
func TaskCapabilities(kind string) []hosttrait.Trait {
	if slices.Contains(schema7Tasks, kind) {
		return nil
	}
	return []hosttrait.Trait{hosttrait.Agent.Of(kind)}
}

// HasMachine is implemented by pointers to those task arguments that describe a machine.
type HasMachine interface{ MachineRef() *vm.Machine }

// MachineRef implements HasMachine.
func (c *NewCopy) MachineRef() *vm.Machine { return &c.Machine }

// HasNeeds is implemented by task arguments with a field that an older agent must not ignore.
type HasNeeds interface{ AgentNeeds() []hosttrait.Trait }

// AgentNeeds implements HasNeeds.
func (c NewCopy) AgentNeeds() []hosttrait.Trait {
	if c.Backup == "" {
		return nil
	}
	return []hosttrait.Trait{hosttrait.FromBackup}
}

// RequireCapabilities refuses a task for an agent that lacks some of what it requires. The conductor calls it
// before it sends the task, because an agent of schema 7 would ignore the requirement.
func RequireCapabilities(host, version string, required, offered []hosttrait.Trait) error {
	missing := hosttrait.Missing(required, offered)
	if len(missing) == 0 {
		return nil
	}
	return fault.New(fault.Refused, "the host's agent is too old for this").WithDetail(
		"the agent of %s (%s) %s; upgrade it", host,
		cmp.Or(version, "schema 7 or earlier"), hosttrait.DescribeMissing(missing))
}
