package move

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// blockersTimeout keeps a slow host from using up a request's time.
const blockersTimeout = 3 * time.Second

// WhyNotLive says what the database knows against a live migration of a running server, or returns "".
func WhyNotLive(server *serverdb.Server, source hostdb.Host) string {
	if slices.Contains(server.Tags, cloud.NoLiveMigration) {
		return "it has the tag " + cloud.NoLiveMigration
	}
	needed := wire.TaskCapabilities(string(wire.LiveMigrate))
	if wire.RequireCapabilities(source.Name, "", needed, source.Facts.Offers) != nil {
		return "the agent of " + source.Name + " is too old for a live migration"
	}
	return ""
}

// WhyNotCold says why a server must not be restarted by a migration, or returns "".
func WhyNotCold(server *serverdb.Server) string {
	if server.Running && slices.Contains(server.Tags, cloud.NoColdMigration) {
		return "it has the tag " + cloud.NoColdMigration
	}
	return ""
}

// requireMode refuses a kind of migration that the server's owner or its host rules out.
func requireMode(request wire.MoveRequest, server *serverdb.Server, source hostdb.Host) error {
	why, kind := WhyNotCold(server), "cold"
	switch {
	case request.GrowFilesystem && (!request.Live || request.FlavorID == ""):
		return fault.New(fault.Invalid, "grow_filesystem is for a live resize. After a cold one, cloud-init grows it.")
	case request.Live && request.NoForce:
		return fault.New(fault.Invalid, "no_force is for a cold move; a live one never cuts a guest's power.")
	case request.FlavorID != "":
		return nil
	case request.Live:
		why, kind = WhyNotLive(server, source), "live"
	}
	if why == "" {
		return nil
	}
	return fault.New(fault.Conflict, "Instance %s cannot be migrated %s: %s.", server.ID, kind, why)
}

// Blockers asks a host which of its running guests could not migrate live, and why. A host that does not
// answer in time names none, since the migration checks again before it sends anything.
func (s *Service) Blockers(ctx context.Context, host string, serverIDs []string) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, blockersTimeout)
	defer cancel()
	blockers, _ := agents.Ask(ctx, s.agents, host, wire.FindMigrationBlockers, serverIDs)
	return blockers
}

func (s *Service) requireNoBlocker(ctx context.Context, serverID, host string) error {
	if why := s.Blockers(ctx, host, []string{serverID})[serverID]; why != "" {
		return fault.New(fault.Conflict, "Instance %s cannot be migrated live: %s.", serverID, why)
	}
	return nil
}

// requireShared rules out a destination that does not see the server's directory.
func (s *Service) requireShared(ctx context.Context, serverID string, m *moveState, host string) error {
	_, has, err := s.compareFiles(ctx, serverID, m, host)
	if err != nil || has.Dir {
		return err
	}
	const reason = "does not share the server's disks, and block_migration is false"
	return &ledger.Denial{Summary: reason, Reason: reason}
}

// Force has a live migration's guest paused once its disks are copied, so that its memory stops changing.
func (s *Service) Force(ctx context.Context, request wire.CancelRequest) error {
	read := s.DB.Read(ctx)
	record, err := servers.GetMove(read, request.Caller, request.MoveID)
	switch {
	case err != nil:
		return err
	case !request.Caller.Admin():
		return fault.New(fault.Forbidden, "Only an administrator may force a migration to complete.")
	case !record.SendsMemory():
		return fault.New(fault.Conflict,
			"Move %s cannot be forced to complete: only a live-migration that is running can, and this %s is %s.",
			record.UUID, record.Kind, record.Status)
	}
	if source, err := hosts.Get(read, record.Source); err != nil || !source.Up() {
		return cmp.Or(err, error(fault.New(fault.Conflict, "Move %s cannot be forced to complete: %s is down.",
			record.UUID, record.Source)))
	}
	_, err = agents.Ask(ctx, s.agents, record.Source, wire.PauseForMigration, wire.PauseForMigrationRequest{
		CopyQuery: copyQuery(record.ServerID, record.OldCopy), MoveID: record.ID,
	})
	return err
}
