package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/standbys"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/wire"
)

const (
	// sweepInterval is how soon a change that another conductor has made, or a host that is down, is noticed.
	sweepInterval = time.Second
	// maxRetryPause is the longest that a server for which no host was found waits for the next try.
	maxRetryPause = time.Minute
)

// keeper is one conductor's loop. Several may run at once, since each change is checked again under the server's
// row lock. What a keeper remembers only spaces its messages and its tries.
type keeper struct {
	*Service
	told    map[news]time.Time
	retries map[string]retry
}

// news is something that a standby's two hosts have to learn of.
type news struct {
	wire.StandbyRef
	state     standbydb.State
	guestCopy string
}

// retry holds a server back after a failure, as long as it stays the same.
type retry struct {
	at         time.Time
	pause      time.Duration
	generation int64
	standby    string
}

// Run makes the standbys match the protected servers, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	k := &keeper{Service: s}
	for {
		ended, began := s.Runner.NextEnd(), time.Now()
		if err := cmp.Or(k.tell(ctx), k.sweep(ctx)); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot look after the standbys", "error", err)
		}
		// A busy cloud ends operations all the time, so the loop rests for longer than it has worked.
		rest := min(max(4*time.Since(began), 25*time.Millisecond), 10*time.Second)
		select {
		case <-s.wake:
			continue
		case <-time.After(rest):
		case <-ctx.Done():
			return
		}
		select {
		case <-s.wake:
		case <-ended:
		case <-time.After(sweepInterval):
		case <-ctx.Done():
			return
		}
	}
}

// tell asks the hosts that are behind the database to fetch their plans, and does so again in each interval.
func (k *keeper) tell(ctx context.Context) error {
	read, interval := k.DB.Read(ctx), k.cfg.Replication.Interval.Duration
	behind, err := db.All[pair](pairs(read).
		Where("state = ? OR NOT present OR admits <> servers.copy OR sender <> servers.copy OR "+
			"report_clock < ? OR standbys.problem LIKE '{%'", standbydb.Dropped, db.After(read, -3*interval)))
	if err != nil || len(behind) == 0 {
		k.told = nil
		return err
	}
	var names []string
	told := map[news]time.Time{}
	for _, p := range behind {
		n := news{p.Ref(), p.State, p.GuestCopy}
		if told[n] = k.told[n]; time.Since(told[n]) >= interval && !p.held() {
			told[n], names = time.Now(), append(names, p.Host, p.GuestHost)
		}
	}
	if k.told = told; len(names) == 0 {
		return nil
	}
	known, err := hosts.Named(read, names)
	maps.DeleteFunc(known, func(_ string, host hostdb.Host) bool { return !host.Alive })
	k.agents.CheckStandbys(ctx, slices.Collect(maps.Keys(known))...)
	return err
}

func (k *keeper) sweep(ctx context.Context) error {
	read := k.DB.Read(ctx)
	all, err := standbys.List(read)
	if err != nil || len(all) == 0 {
		return err
	}
	rooms, err := readRooms(read)
	if err != nil {
		return err
	}
	var failures error
	retries := map[string]retry{}
	for i := range all {
		status := &all[i]
		t := tending{Service: k.Service, Status: status, rooms: rooms, retry: k.retries[status.Server.ID]}
		if t.retry.generation != status.Server.Generation || t.retry.standby != status.Standby.Copy ||
			status.Protection.Problem == nil && t.retry.pause > k.cfg.Replication.Interval.Duration {
			t.retry = retry{generation: status.Server.Generation, standby: status.Standby.Copy}
		}
		if err := t.tend(ctx); err != nil && !errors.Is(err, errChanged) {
			failures = errors.Join(failures, fmt.Errorf("server %s: %w", status.Server.ID, err))
		}
		if t.retry.pause > 0 {
			retries[status.Server.ID] = t.retry
		}
	}
	k.retries = retries
	return failures
}

// rooms holds the standbys' claims, and the groups whose rules bind them. Both are keyed by the server's id.
type rooms struct {
	claims  map[string]ledger.Claim
	groupID map[string]string
	// groups has those that have been read since the last change, by their own ids.
	groups map[string]cloud.Group
	// offers has those of the hosts that have been read, by their names.
	offers map[string][]hosttrait.Trait
}

func readRooms(read *gorm.DB) (*rooms, error) {
	const protected = "server_id IN (SELECT server_id FROM protections)"
	claims, claimsErr := db.All[ledger.Claim](read.Where(protected+" AND purpose = ?", ledger.Standby))
	hints, err := db.All[serverdb.ServerHint](read.Select("server_id", "group_id").Where(protected).
		Where("group_id IN (SELECT id FROM server_groups WHERE policy IN ?)",
			[]cloud.Policy{cloud.Affinity, cloud.AntiAffinity}))
	r := &rooms{
		claims: map[string]ledger.Claim{}, groupID: map[string]string{}, groups: map[string]cloud.Group{},
		offers: map[string][]hosttrait.Trait{},
	}
	for _, claim := range claims {
		r.claims[claim.ServerID] = claim
	}
	for _, hint := range hints {
		r.groupID[hint.ServerID] = hint.GroupID
	}
	return r, cmp.Or(claimsErr, err)
}

func (r *rooms) groupOf(read *gorm.DB, serverID string) (group cloud.Group, err error) {
	id := r.groupID[serverID]
	group, known := r.groups[id]
	if !known {
		if group, err = ledger.GroupClaims(read, read, id); err == nil {
			r.groups[id] = group
		}
	}
	return group, err
}

func (r *rooms) offersOf(read *gorm.DB, name string) ([]hosttrait.Trait, error) {
	if offers, known := r.offers[name]; known {
		return offers, nil
	}
	host, err := hosts.Get(read, name)
	if err == nil {
		r.offers[name] = host.Facts.Offers
	}
	return host.Facts.Offers, err
}
