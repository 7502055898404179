package admission

import (
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// RequireTasks refuses an operation whose host's agent is too old to know its tasks.
func (req *Request) RequireTasks(host hostdb.Host, kinds ...string) error {
	var required []hosttrait.Trait
	for _, kind := range kinds {
		required = append(required, wire.TaskCapabilities(kind)...)
	}
	if len(hosttrait.Missing(required, host.Facts.Offers)) == 0 {
		return nil
	}
	return fault.New(fault.Conflict, "The host of instance %s has an agent that is too old for this.", req.Server.ID).
		WithDetail("The agent of %s is too old for this; upgrade it.", host.Name)
}
