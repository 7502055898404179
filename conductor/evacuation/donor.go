package evacuation

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// findDonor picks a host to send the server's base to the destination. It returns "" if the destination
// already has the base or can download it.
func (s *Service) findDonor(ctx context.Context, destination string, image cloud.Image) (string, error) {
	download, err := images.Grant(s.DB.Read(ctx), image)
	if err != nil || download != nil || image.Base.SHA256 == "" {
		return "", err
	}
	has := func(host string) bool {
		found, err := askWithTimeout(ctx, s, host, wire.FindFiles, wire.FileQuery{Base: image.Base})
		return err == nil && found.Base
	}
	if has(destination) {
		return "", nil
	}
	all, err := db.All[hostdb.Host](hostdb.Query(s.DB.Read(ctx)).Order("name"))
	if err != nil {
		return "", err
	}
	for _, host := range all {
		if host.Up() && host.Facts.Has(hosttrait.Agent.Of(string(wire.DonateBase))) &&
			slices.Contains(host.Facts.Bases, image.Base.SHA256) && has(host.Name) {
			return host.Name, nil
		}
	}
	reason := "cannot get the server's base, which no image and no live host has (upload the file with SHA-256 " +
		image.Base.SHA256 + " as an image)"
	return "", &ledger.Denial{Summary: reason, Reason: reason}
}

// baseSteps have the donor send the base. A placeholder copy with no disks keeps the base on the destination
// until the evacuation has ended.
func (s *Service) baseSteps() []runner.Step[evacuationState] {
	noDonor := func(state *evacuationState) bool { return state.Donor == "" }
	placeholder := func(run *evacuationRun) wire.CopyRef {
		return wire.CopyRef{Copy: vm.CopyID(run.Operation.Generation, 0)}
	}
	return []runner.Step[evacuationState]{
		{
			Name: operation.StepExpectBase,
			Host: func(state *evacuationState) string { return state.New.Host },
			Skip: noDonor,
			Begin: func(tx *gorm.DB, run *evacuationRun) error {
				retire := wire.RetireArgs{DiscardArgs: wire.DiscardArgs{CopyRef: placeholder(run)}, Keep: wire.KeepNever}
				return s.cleanup.Schedule(tx, run.Operation, cleanup.Task{Host: run.State.New.Host, RetireArgs: retire})
			},
			Do: func(ctx context.Context, run *evacuationRun) error {
				state := &run.State
				prepared, err := agents.RunTask(ctx, s.agents, run, state.New.Host, wire.ExpectBase,
					wire.NewCopy{CopyRef: placeholder(run), Machine: vm.Machine{Base: state.Image.Base}}, agents.UntilSilent())
				if err == nil {
					state.Peer = *prepared.Peer
				}
				return err
			},
		},
		{
			Name: operation.StepSendBase, Host: func(state *evacuationState) string { return state.Donor }, Skip: noDonor,
			Do: func(ctx context.Context, run *evacuationRun) error {
				state := &run.State
				_, err := agents.RunTask(ctx, s.agents, run, state.Donor, wire.DonateBase,
					wire.DonateBaseArgs{Base: state.Image.Base, Peer: state.Peer}, agents.UntilSilent())
				return err
			},
		},
	}
}
