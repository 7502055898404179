package adoption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

var errDryRun = errors.New("a dry run commits nothing")

// Adopt admits an adoption for each domain that can be moved safely, and gives a reason for each of the
// others.
func (s *Service) Adopt(ctx context.Context, request wire.AdoptionRequest) ([]wire.Adoption, error) {
	host, err := hosts.Get(s.DB.Read(ctx), request.Host)
	if err != nil {
		return nil, err
	} else if !host.Up() {
		return nil, fault.New(fault.Conflict, "Host %s is down.", host.Name)
	}
	domains, err := agents.Ask(ctx, s.agents, host.Name, wire.ListForeignDomains, wire.None{})
	if err == nil && len(request.Domains) > 0 {
		domains, err = pick(domains, request)
	}
	if err != nil {
		return nil, err
	}
	adoptions := make([]wire.Adoption, len(domains))
	for i, d := range domains {
		adoptions[i] = wire.Adoption{Domain: d.Name, ServerID: d.ID, Running: d.Running, Refusal: d.Refusal}
		if d.Refusal != "" {
			continue
		}
		var op operationdb.Operation
		err := s.DB.Tx(ctx, func(tx *gorm.DB) (err error) {
			op, err = s.admit(tx, request, d, &adoptions[i])
			if err == nil && request.DryRun {
				return errDryRun
			}
			return err
		})
		switch {
		case fault.Is(err, fault.Conflict), fault.Is(err, fault.Invalid):
			adoptions[i].Refusal = err.Error()
		case err == nil && op.ID != 0:
			s.Runner.Launch(op)
		case err != nil && !errors.Is(err, errDryRun):
			return nil, err
		}
	}
	return adoptions, nil
}

func pick(all []vm.Domain, request wire.AdoptionRequest) (picked []vm.Domain, err error) {
	for _, name := range request.Domains {
		matches := func(d vm.Domain) bool { return d.Name == name || strings.EqualFold(d.ID, name) }
		if at := slices.IndexFunc(all, matches); at < 0 {
			return nil, fault.New(fault.Invalid, "Host %s has no domain %q that is not Ferry's already.", request.Host, name)
		} else if !slices.ContainsFunc(picked, matches) {
			picked = append(picked, all[at])
		}
	}
	return picked, nil
}

// admit takes the claim whether or not the host has room: the guest is there already.
func (s *Service) admit(
	tx *gorm.DB, request wire.AdoptionRequest, d vm.Domain, result *wire.Adoption,
) (op operationdb.Operation, err error) {
	requestID := requestid.From(tx.Statement.Context)
	earlier, err := db.One[serverdb.Server](db.Locked(tx).Where("id = ?", d.ID), nil)
	repeated, repeatedErr := db.Exists[operationdb.Operation](tx.Where("subject = ? AND request_id = ?", d.ID, requestID))
	busy, busyErr := db.Exists[operationdb.Operation](tx.Where("subject = ? AND state IN ?",
		d.ID, operationdb.Unfinished))
	err = cmp.Or(err, repeatedErr, busyErr)
	if err != nil || repeated {
		result.Name, result.ProjectID, result.Flavor = earlier.Name, earlier.ProjectID, earlier.Flavor.Name
		return op, err
	} else if busy || earlier.ID != "" && earlier.VMState != cloud.Deleted {
		return op, fault.New(fault.Conflict, "the server %s, on %s, has the same UUID", earlier.Name, earlier.Host)
	}

	flavor, made, err := flavorFor(tx, d)
	server := serverdb.Server{
		ID:         d.ID,
		Name:       cmp.Or(d.Nova.Name, d.Name),
		ProjectID:  cmp.Or(d.Nova.ProjectID, request.Caller.ProjectID),
		UserID:     cmp.Or(d.Nova.UserID, request.Caller.UserID),
		Flavor:     flavor,
		DiskConfig: "MANUAL",
		Host:       request.Host,
		Generation: earlier.Generation + 1,
		VMState:    cloud.Building,
		TaskState:  operation.Adopt.Task,
	}
	const maxOwnerID = 64
	err = cmp.Or(err, cloud.CheckName("its name", server.Name),
		cloud.CheckText("its project", server.ProjectID, maxOwnerID),
		cloud.CheckText("its user", server.UserID, maxOwnerID))
	if err != nil {
		return op, err
	}
	server.Copy, server.Hostname = vm.CopyID(server.Generation, 1), cloud.Hostname(server.Name, server.ID)
	result.Name, result.ProjectID, result.Flavor, result.NewFlavor = server.Name, server.ProjectID, flavor.Name, made

	op, err = runner.Start(tx, s.Runner, s.workflow, operationdb.Operation{
		Action: cloud.ActionAdopt, Subject: server.ID, Generation: server.Generation,
		RequestID: requestID, UserID: request.Caller.UserID, ProjectID: request.Caller.ProjectID,
	}, adoptionState{
		Host: server.Host, Copy: server.Copy, ImageID: d.Nova.ImageID, Running: d.Running,
		Machine: vm.NewMachine(server.Name, flavor, cloud.Base{}, vm.Hardware{Adopted: d.Disks}),
	})
	server.OperationID = op.ID
	return op, errors.Join(err, tx.Where("id = ?", earlier.ID).Delete(&serverdb.Server{}).Error,
		db.Insert(tx, &server, fault.New(fault.Conflict, "it is being adopted")),
		ledger.Set(tx, ledger.Claim{ServerID: server.ID, Host: server.Host, Holds: flavor.Needs(cloud.Base{})}))
}

// flavorFor finds a flavor of the domain's size, and prefers the one that its Nova metadata names. If none
// suits, it creates a private one.
func flavorFor(tx *gorm.DB, d vm.Domain) (_ cloud.Flavor, made bool, err error) {
	wanted := d.Flavor()
	sameSize, err := db.All[catalogdb.Flavor](
		tx.Where("vcpus = ? AND ram_mib = ? AND root_gib = ? AND ephemeral_gib = ? AND swap_mib = ?",
			wanted.VCPUs, wanted.RAMMiB, wanted.RootGiB, wanted.EphemeralGiB, wanted.SwapMiB).Order("ordinal"),
	)
	taken, takenErr := db.Exists[catalogdb.Flavor](tx.Where("name = ?", wanted.Name))
	if err := cmp.Or(err, takenErr); err != nil {
		return wanted, false, err
	}
	keepsName := cloud.CheckName("name", wanted.Name) == nil &&
		(!taken || slices.ContainsFunc(sameSize, func(f catalogdb.Flavor) bool { return f.Name == wanted.Name }))
	// A flavor of another name must have no extra specs, since they could keep the server from hosts that suit
	// it.
	for _, f := range sameSize {
		if keepsName && f.Name == wanted.Name || !keepsName && len(f.ExtraSpecs) == 0 {
			return f.Copy(), false, nil
		}
	}
	f := catalogdb.Flavor{
		ID: uuid.NewString(), Name: wanted.Name, VCPUs: wanted.VCPUs, RAMMiB: wanted.RAMMiB,
		RootGiB: wanted.RootGiB, EphemeralGiB: wanted.EphemeralGiB, SwapMiB: wanted.SwapMiB, RxTxFactor: 1,
	}
	if !keepsName {
		f.Name = fmt.Sprintf("adopted.c%d.m%d.d%d.e%d.s%d", f.VCPUs, f.RAMMiB, f.RootGiB, f.EphemeralGiB, f.SwapMiB)
	}
	err = db.Insert(tx, &f, fault.New(fault.Conflict, "the flavor %s does not suit it; rename that", f.Name))
	return f.Copy(), true, err
}
