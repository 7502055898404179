package doctor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

const (
	// inventoryTimeout leaves time for the reply within the usual timeout of a call.
	inventoryTimeout = 8 * time.Second
	hostsAtOnce      = 256
)

// view is the state of the cloud as the database and the hosts reported it. They are read at slightly
// different moments.
type view struct {
	volumeView
	hosts []hostView
	// servers holds the servers that exist, and the deleted ones that still have a claim or a copy.
	servers map[string]serverdb.Server
	live    int
	claims  []ledger.Claim
	// snapshots lists them by server.
	snapshots map[string][]snapshotdb.Snapshot
	// ports gives, by server, the bridge of each port's MAC address.
	ports map[string]map[string]string
	// undecided holds the moves that await a confirm or a revert, by server.
	undecided map[string]serverdb.Move
	shelfOf   map[string]shelfView
	standbys  map[standbyKey]standbyView
	// busy holds the servers that changed, or could have, while the view was read. They are not checked.
	busy map[string]bool
	// open holds the present step of each unfinished operation.
	open []openStep
}

type hostView struct {
	hostdb.Host
	wire.Inventory
	// standbys, and the volumes' own copies, are left out of the inventory's copies.
	standbys, volumes []wire.InventoryCopy
	unreachable       error
}

type openStep struct {
	ID                        int64
	Kind, Subject, Name, Host string
	Waiting                   *fault.Error `gorm:"serializer:json"`
}

// collect reads the servers and the open steps both before and after it asks the hosts, so that it can tell
// which servers changed meanwhile.
func (s *Service) collect(ctx context.Context) (*view, error) {
	read := s.DB.Read(ctx)
	openSteps := func() ([]openStep, error) {
		return db.All[openStep](read.Table("operations").Select("operations.id, kind, subject, name, host, waiting").
			Joins("JOIN steps ON steps.operation_id = operations.id AND steps.finished_at IS NULL").
			Where("state IN ?", operationdb.Unfinished).Order("operations.id"))
	}
	began := db.Now()
	openBefore, openErr := openSteps()
	before, serversErr := db.Bulk[serverdb.Server](read.Where("vm_state <> ?", cloud.Deleted))
	volumesBefore, volumesErr := readVolumes(read)
	claims, claimsErr := db.All[ledger.Claim](ledger.Guests(read).Order("host, server_id"))
	volumeClaims, volumeClaimsErr := db.All[ledger.Claim](read.Where("purpose = ?", ledger.Volume).
		Order("host, server_id"))
	moves, movesErr := db.All[serverdb.Move](read.Where("status = ?", cloud.MoveFinished))
	hosts, hostsErr := db.All[hostdb.Host](hostdb.Query(read).Order("name"))
	snapshots, snapshotsErr := readSnapshots(read)
	ports, portsErr := readPorts(read)
	standbys, standbysErr := db.All[standbydb.Standby](read)
	err := cmp.Or(openErr, serversErr, volumesErr, claimsErr,
		volumeClaimsErr, movesErr, hostsErr, snapshotsErr, portsErr, standbysErr)
	if err != nil {
		return nil, err
	}
	pools := make(chan map[string]poolView, 1)
	go func() { pools <- s.inspectPools(ctx, hosts) }()
	v := &view{
		hosts: s.getInventories(ctx, hosts), claims: claims, live: len(before), snapshots: snapshots, ports: ports,
		servers: map[string]serverdb.Server{}, undecided: map[string]serverdb.Move{}, busy: map[string]bool{},
	}
	v.pools, v.volumeClaims = <-pools, volumeClaims
	v.setVolumesApart()
	shelves, err := readShelves(read)
	if err != nil {
		return nil, err
	}
	v.shelfOf = shelves
	v.open, openErr = openSteps()
	volumesAfter, volumesErr := readVolumes(read)
	after, serversErr := db.Bulk[serverdb.Server](read.Where("vm_state <> ? OR id IN ?",
		cloud.Deleted, v.otherServerIDs(before, volumesAfter)))
	standbysAfter, standbysErr := db.All[standbydb.Standby](read)
	if err := cmp.Or(openErr, volumesErr, serversErr, standbysErr); err != nil {
		return nil, err
	}
	v.addStandbys(standbys, standbysAfter)

	for _, m := range moves {
		v.undecided[m.ServerID] = m
	}
	for _, step := range slices.Concat(openBefore, v.open) {
		v.busy[step.Subject] = true
	}
	for _, server := range after {
		v.servers[server.ID] = server
		v.busy[server.ID] = v.busy[server.ID] || !server.UpdatedAt.Before(began)
	}
	// The rows are compared too, because a writer whose clock is behind would hide a change from the test
	// above.
	for _, server := range before {
		now := v.servers[server.ID]
		v.busy[server.ID] = v.busy[server.ID] || now.Generation != server.Generation ||
			!now.UpdatedAt.Equal(server.UpdatedAt)
	}
	v.addVolumes(volumesBefore, volumesAfter, slices.Concat(openBefore, v.open))
	return v, nil
}

func (s *Service) getInventories(ctx context.Context, hosts []hostdb.Host) []hostView {
	ctx, cancel := context.WithTimeout(ctx, inventoryTimeout)
	defer cancel()
	views := make([]hostView, len(hosts))
	var all errgroup.Group
	all.SetLimit(hostsAtOnce)
	for i, host := range hosts {
		views[i].Host = host
		if !host.Alive {
			views[i].unreachable = errors.New("it is down")
			continue
		}
		all.Go(func() error {
			views[i].Inventory, views[i].unreachable = agents.Ask(ctx, s.agents, host.Name, wire.GetInventory, wire.None{})
			return nil
		})
	}
	_ = all.Wait()
	return views
}

// otherServerIDs lists the servers that have a claim, a copy or a volume, and are not among the known ones.
func (v *view) otherServerIDs(known []serverdb.Server, volumes map[string]volumedb.Volume) []string {
	mentioned := map[string]bool{}
	for _, row := range volumes {
		mentioned[row.ServerID] = true
	}
	for _, claim := range v.claims {
		mentioned[claim.ServerID] = true
	}
	for _, host := range v.hosts {
		for _, c := range host.Copies {
			mentioned[c.ServerID] = true
		}
	}
	for _, server := range known {
		delete(mentioned, server.ID)
	}
	return slices.Collect(maps.Keys(mentioned))
}

// expectedCopy is a copy that the database says a host has.
type expectedCopy struct {
	host, copy string
	holds      cloud.Resources
	// guest is true for the copy that the server runs on, and false for the one that is kept for a revert.
	guest bool
}

func (v *view) expectedCopies(server serverdb.Server) (expected []expectedCopy) {
	if server.VMState == cloud.Deleted || server.Host == "" {
		return nil
	}
	expected = append(expected, expectedCopy{server.Host, server.Copy, server.Flavor.Needs(server.Image.Base), true})
	if m, ok := v.undecided[server.ID]; ok && m.IsLiveResize() {
		expected[0].holds = expected[0].holds.Max(m.OldFlavor.Needs(server.Image.Base))
	} else if ok {
		expected = append(expected, expectedCopy{m.Source, m.OldCopy, m.OldFlavor.Needs(server.Image.Base), false})
	}
	return expected
}
