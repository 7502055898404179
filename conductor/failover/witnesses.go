package failover

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/natural"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// maxNeighbours is how many other hosts are asked to reach a silent one.
const maxNeighbours = 3

// testimony is one witness's answer. A witness that fails or is late has none.
type testimony struct {
	// neighbour is "" for the master of the host's minion.
	neighbour string
	reached   bool
	err       error
}

// hearWitnesses has a few neighbours and the minion's master try a host until shortly before due. It returns a
// *hold unless a neighbour has tried in vain and no witness has succeeded, and otherwise says who has tried.
func (s *Service) hearWitnesses(ctx context.Context, host hostdb.Host, due time.Time) (evidence string, err error) {
	if host.Facts.TransferKey == "" {
		return "", &hold{causeNoWitness, "its agent is too old to have said where its neighbours can reach it"}
	}
	neighbours, neighboursErr := s.neighboursOf(s.db.Read(ctx), host)
	key, err := db.One[fleetdb.Key](s.db.Read(ctx).Select("cluster").
		Where(&fleetdb.Key{Name: host.Name, State: execution.KeyAccepted}), nil)
	if err := cmp.Or(neighboursErr, err); err != nil {
		return "", err
	}
	asking := max(time.Until(due), s.downTime/16)
	within := asking * 3 / 4
	ctx, cancel := context.WithTimeout(ctx, 2*asking)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer cancel()
	answers, asked := make(chan testimony, len(neighbours)+1), len(neighbours)
	peer := wire.Peer{Address: host.Facts.TransferAddress, Fingerprint: host.Facts.TransferKey}
	for _, name := range neighbours {
		calls.Go(func() {
			reached, err := rpc.Call(ctx, s.node, wire.AgentQueue(name),
				wire.ProbeHost, wire.HostProbe{Peer: peer, Within: within})
			answers <- testimony{name, reached, err}
		})
	}
	master := "it has no minion"
	if key.Cluster != "" {
		master, asked = "its minion's master did not answer", asked+1
		calls.Go(func() {
			reached, err := rpc.Call(ctx, s.node, wire.MasterQueue(key.Cluster), wire.PingMinion,
				wire.MinionPing{Name: host.Name, Within: within})
			answers <- testimony{"", reached, err}
		})
	}
	var failed []string
	// A witness that reaches the host says so at once. So one that is still silent at the end is dead or cut off,
	// and is waited for only if no neighbour has answered.
	for end, late := time.After(asking), false; asked > 0 && (!late || len(failed) == 0); {
		select {
		case <-end:
			late = true
		case answer := <-answers:
			asked--
			switch {
			case answer.err != nil:
			case answer.reached && answer.neighbour == "":
				return "", &hold{causeAlive, "its minion answers its master"}
			case answer.reached:
				return "", &hold{causeAlive, answer.neighbour + " reaches it"}
			case answer.neighbour == "":
				master = "its minion did not answer its master"
			default:
				failed = append(failed, answer.neighbour)
			}
		}
	}
	if len(failed) == 0 {
		return "", &hold{causeNoWitness, "no other host has said whether it can be reached"}
	}
	slices.SortFunc(failed, natural.Compare)
	return fmt.Sprintf("it sent no heartbeat for %s, %s could not reach it, and %s",
		s.downTime, strings.Join(failed, ", "), master), nil
}

// neighboursOf picks hosts that are reporting, at random, and those of the host's own zone first.
func (s *Service) neighboursOf(read *gorm.DB, host hostdb.Host) (names []string, err error) {
	others, err := db.All[hostdb.Host](read.Select("name", "zone").
		Where("name <> ? AND NOT forced_down AND alive_until >= "+db.Clock(read)+" + ?",
			host.Name, (s.downTime / 2).Milliseconds()))
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	slices.SortStableFunc(others, func(a, b hostdb.Host) int {
		return falseFirst(a.Zone != host.Zone, b.Zone != host.Zone)
	})
	for _, other := range others[:min(len(others), maxNeighbours)] {
		names = append(names, other.Name)
	}
	return names, err
}
