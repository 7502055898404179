// Package repin keeps a server's pinned hardware in the database equal to what its host reports, and records
// in the server's history when the guest has lost CPU features. Not for import by other programs.
package repin

import (
	"context"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// Record is the part of an operation's stored state that tracks a change to the pinned hardware.
type Record struct {
	// Pinned is the hardware that a host has reported and the database does not have yet.
	Pinned vm.Hardware `json:"pinned,omitzero"`
	// Lost lists the CPU features that the guest had before and no longer has.
	Lost []string `json:"lost_cpu_features,omitempty"`
}

// Store saves the reported hardware, in the transaction that ends the step in which the host reported it. An
// older agent reports none, and then nothing is saved.
func (r *Record) Store(tx *gorm.DB, serverID string) error {
	pinned := r.Pinned
	r.Pinned = vm.Hardware{}
	if pinned.Pin() == "" {
		return nil
	}
	machine, err := serverdb.MachineOf(tx, &serverdb.Server{ID: serverID}, cloud.Flavor{})
	r.Lost = machine.Hardware.CPUFeaturesLostIn(pinned)
	if err != nil || machine.Hardware.SamePin(pinned) {
		return err
	}
	return serverdb.SetHardware(tx, serverID, pinned)
}

// Step returns a step that records lost CPU features in the server's history. The operation goes on, because
// the guest could not have started with those features.
func Step[S any](host func(*S) string, record func(*S) Record) runner.Step[S] {
	return runner.Step[S]{
		Name: operation.StepKeepCPU, Host: host, Irreversible: true,
		Skip: func(state *S) bool { return len(record(state).Lost) == 0 },
		Do: func(_ context.Context, run *runner.Run[S]) error {
			return runner.Tolerate(fault.New(fault.Refused,
				"an update has taken CPU features from the host, so the guest's processor is now without %s",
				strings.Join(record(&run.State).Lost, ", ")))
		},
	}
}
