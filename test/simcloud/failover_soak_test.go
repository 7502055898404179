package simcloud_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cable"
	domain "github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/operation"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/fencedevice"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt/sim"
)

// writeLog records what a server's guest has written, on whichever host it ran.
type writeLog struct {
	Server
	writes []guestWrite
	stop   func()
}

// guestWrite is one write, which was complete at the given time.
type guestWrite struct {
	text, host string
	at         time.Time
}

// keepWriting has the guest write until stop is called, even on two hosts at once.
func (r *rack) keepWriting(s Server) *writeLog {
	j := &writeLog{Server: s}
	ctx, cancel := context.WithCancel(r.t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for backoff.Sleep(ctx, 60*time.Millisecond) == nil {
			for name, h := range r.hosts {
				text := fmt.Sprint("w", len(j.writes))
				if written, _ := sim.Write(h.plain, s.ID, text); written {
					j.writes = append(j.writes, guestWrite{text, name, time.Now()})
				}
			}
		}
	})
	j.stop = func() { cancel(); writing.Wait() }
	r.t.Cleanup(j.stop)
	return j
}

func (r *rack) evacuationsOf(s Server) []serverdb.Move {
	moves, err := db.All[serverdb.Move](r.backends.DB.Read(r.t.Context()).Where("server_id = ?", s.ID))
	require.NoError(r.t, err)
	return moves
}

// checkWrites requires that the guest has each write, unless it was made after the instant that an evacuation has
// reported, or on the destination of one that was undone. Even then its host must have kept it. givenUp counts those.
func (r *rack) checkWrites(j *writeLog, moves []serverdb.Move) (violations []string, givenUp int) {
	has, left := r.writesOf(j.Server), map[string][]string{}
	for _, w := range j.writes {
		if slices.Contains(has, w.text) {
			continue
		}
		if left[w.host] == nil {
			left[w.host] = r.writesLeftOn(j.Server, w.host)
		}
		givenUp++
		excused := slices.ContainsFunc(moves, func(m serverdb.Move) bool {
			recovery := m.Figures.Recovery
			return recovery != nil && m.Source == w.host && !w.at.Before(recovery.At) ||
				m.Status == domain.MoveFailed && m.Destination == w.host
		})
		if !excused {
			violations = append(violations, fmt.Sprintf("lost a write older than the reported instant: %+v", w))
		} else if !slices.Contains(left[w.host], w.text) {
			violations = append(violations, fmt.Sprintf("no quarantine has the write %+v", w))
		}
	}
	return violations, givenUp
}

// A fence device that lies lets two copies run, and a record that claims a later instant hides a loss.
func TestBothChecksOfTheFailoverSoakCanFail(t *testing.T) {
	t.Parallel()
	r := newRack(t, 2, failoverOn)
	s := r.protectedOn("host2", "")
	j := r.keepWriting(s)
	r.strip.Connect("host1", fencedevice.Working(func() {}, func() bool { return false }))
	r.machines["host1"].cutCable(cable.All)
	r.failoverOf("host1", "done")
	j.stop()
	assert.Contains(t, strings.Join(r.invariants().Check(t.Context()), "\n"), "two running copies")

	moves := r.evacuationsOf(s)
	violations, givenUp := r.checkWrites(j, moves)
	assert.Empty(t, violations)
	assert.NotZero(t, givenUp)
	moves[0].Figures.Recovery.At = moves[0].CreatedAt
	violations, _ = r.checkWrites(j, moves)
	assert.Contains(t, strings.Join(violations, "\n"), "lost a write older than the reported instant")
}

// drill is one failure of the soak. Its servers are on victim, and their standbys on standby.
type drill struct {
	*rack
	random          *rand.Rand
	victim, standby *machine
	servers         []*writeLog
}

func (f *drill) pause(atMost time.Duration) {
	time.Sleep(time.Duration(f.random.Int64N(int64(atMost))))
}

func (f *drill) downTime() time.Duration { return f.cfg.Conductor.ServiceDownTime.Duration }

// addServer tries again, since a host with so short a heartbeat seems to be down whenever this machine stalls.
func (f *drill) addServer() {
	var s Server
	Until(f.t, "a server is built", func() bool {
		s = f.admin.Create("server", "small", f.image, JSONf(`, "host": %s`, f.victim.name))
		if s.Ends().Text("state") == "done" {
			return true
		}
		s.Delete()
		return false
	})
	f.servers = append(f.servers, f.keepWriting(s))
	Until(f.t, "it is protected", func() bool { return postProtect(s, f.standby.name).Status == http.StatusAccepted })
	f.awaitStandby(s, f.standby.name)
}

func (f *drill) awaitFailover() {
	Until(f.t, "every server runs on another host", func() bool {
		return !slices.ContainsFunc(f.servers, func(j *writeLog) bool {
			row := f.serverRow(j.Server)
			return row.Host == f.victim.name || row.OperationID != 0 || !row.Running
		})
	})
}

// atStep calls do at the first attempt at a step, before its work or after it. The step goes on when do returns,
// unless its conductor has been stopped.
func (f *drill) atStep(step string, begin, do func()) {
	reached, done, after := make(chan struct{}), make(chan struct{}), f.random.IntN(2) == 0
	defer close(done)
	f.interceptor.around.Store(new(func(ctx context.Context, at runner.Attempt, work func() error) (err error) {
		if at.Kind+"/"+at.Step != step || f.interceptor.around.Swap(nil) == nil {
			return work()
		}
		if after {
			err = work()
		}
		close(reached)
		select {
		case <-done:
		case <-ctx.Done():
		}
		if !after && ctx.Err() == nil {
			err = work()
		}
		return err
	}))
	begin()
	select {
	case <-reached:
		do()
	case <-time.After(time.Minute):
		require.Fail(f.t, step+" was not reached")
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// failureKinds each break the cloud, and return when it is to be mended.
var failureKinds = map[string]func(*drill){
	"power": func(f *drill) {
		f.victim.cutPower()
		f.awaitFailover()
	},
	"two-way partition": func(f *drill) {
		f.victim.cutCable(cable.All)
		f.awaitFailover()
	},
	"one-way partition": func(f *drill) {
		cut := pick(f.random, cable.TCPOut|cable.BrokerOut, cable.TCPIn|cable.BrokerIn, cable.BrokerOut,
			cable.TCPIn|cable.BrokerOut)
		f.victim.cutCable(cut)
		if cut&cable.BrokerOut != 0 && cut != cable.BrokerOut {
			f.awaitFailover()
		} else {
			time.Sleep(f.downTime() * 3 / 2)
		}
	},
	"flapping link": func(f *drill) {
		// The cuts last about as long as it takes to be judged, so that the link returns at any point of a failover.
		for range 2 {
			f.victim.cutCable(cable.All)
			time.Sleep(f.downTime() * 3 / 5)
			f.pause(f.downTime() / 2)
			if !f.victim.isOn() {
				return
			}
			f.victim.cutCable(0)
			f.pause(f.downTime() / 5)
		}
	},
	"dead conductor": func(f *drill) {
		step := pick(f.random, "failover/fence", operation.Fence.Kind+"/"+operation.StepCutPower,
			operation.Fence.Kind+"/"+operation.StepConfirmOff, "failover/evacuate", "evacuate/rebuild")
		f.atStep(step, pick(f.random, f.victim.cutPower, func() { f.victim.cutCable(cable.All) }),
			func() { f.interceptConductor(f.interceptor) })
		f.awaitFailover()
	},
	"the standby's host too": func(f *drill) {
		if f.random.IntN(2) == 0 {
			f.atStep("evacuate/rebuild", f.victim.cutPower, f.standby.cutPower)
		} else {
			f.standby.cutPower()
			f.pause(f.downTime() / 4)
			f.victim.cutPower()
		}
		// Either host may be back first, before or after the other is fenced.
		f.pause(2 * f.downTime())
		pick(f.random, f.victim, f.standby).mend()
		f.pause(f.downTime())
	},
}

// soakTally adds up what the failures of a soak came to.
type soakTally struct {
	sync.Mutex
	kinds                               map[string]int
	fences, promotions, writes, givenUp int
}

func (r *rack) survive(kind string, random *rand.Rand, tally *soakTally) {
	names := slices.Sorted(maps.Keys(r.machines))
	random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	f := &drill{rack: r, random: random, victim: r.machines[names[0]], standby: r.machines[names[1]]}
	fences := r.fencesSoFar()
	for range 1 + random.IntN(4)/3 {
		f.addServer()
	}
	f.pause(500 * time.Millisecond)
	failureKinds[kind](f)
	r.bringAllUp()
	for _, j := range f.servers {
		j.stop()
	}
	r.recovers(r.t)
	for _, j := range f.servers {
		moves := r.evacuationsOf(j.Server)
		violations, givenUp := r.checkWrites(j, moves)
		require.Empty(r.t, violations)
		require.True(r.t, r.runsOn(j.Server, r.serverRow(j.Server).Host))
		tally.Lock()
		tally.writes, tally.givenUp = tally.writes+len(j.writes), tally.givenUp+givenUp
		tally.promotions += len(slices.DeleteFunc(moves, func(m serverdb.Move) bool { return m.Figures.Recovery == nil }))
		tally.Unlock()
		r.discardQuarantinesOf(j.Server)
	}
	r.empty()
	tally.Lock()
	defer tally.Unlock()
	tally.kinds[kind]++
	tally.fences += int(r.fencesSoFar() - fences)
}

// discardQuarantinesOf reads the journals, which is far cheaper than asking the doctor whether anything is left.
func (r *rack) discardQuarantinesOf(s Server) {
	Until(r.t, "nothing is in quarantine", func() bool {
		for name := range r.hosts {
			file := durable.DoubleBufferedFile{Path: filepath.Join(r.dir, name, "journal", s.ID+".json")}
			encoded, _ := file.Read()
			var record journal.Record
			_ = json.Unmarshal(encoded, &record) // A host may never have had the server.
			if slices.ContainsFunc(record.Copies, func(c journal.Copy) bool { return c.Role == journal.Quarantined }) {
				r.admin.Post("/ferry/v1/doctor", JSONf(`{"discard": %s}`, s.ID))
				r.waitUntilIdle()
				return false
			}
		}
		return true
	})
}

func numberFromEnv(t *testing.T, name string, otherwise int) int {
	number, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(otherwise)))
	require.NoError(t, err, name)
	return number
}

// FAILURES is the number of failures, and CLOUDS how many clouds suffer them side by side. SEED repeats the choices
// of a run, but not its timing.
func TestFailoverNeverRunsTwoCopiesAndNeverLosesAnOlderWrite(t *testing.T) {
	services.Need(t, "a long time")
	t.Parallel()
	kinds := slices.Sorted(maps.Keys(failureKinds))
	count, seed := numberFromEnv(t, "FAILURES", len(kinds)), numberFromEnv(t, "SEED", rand.IntN(1<<30))
	tally := &soakTally{kinds: map[string]int{}}
	var next atomic.Int64
	var clouds sync.WaitGroup
	for i := range numberFromEnv(t, "CLOUDS", min(count/3+1, 24)) {
		clouds.Go(func() {
			t.Run(fmt.Sprint("cloud ", i), func(cloudT *testing.T) {
				r := newRack(cloudT, 3, failoverOn, "conductor.service_down_time=2s", "compute.report_interval=300ms")
				r.interceptConductor(&interceptor{})
				for n := int(next.Add(1)); n <= count && !t.Failed(); n = int(next.Add(1)) {
					func() {
						defer r.explainFailure(n, kinds[n%len(kinds)])
						r.survive(kinds[n%len(kinds)], rand.New(rand.NewPCG(uint64(seed), uint64(n))), tally)
					}()
				}
			})
		})
	}
	clouds.Wait()
	t.Logf("SEED=%d: %v; %d fences, %d starts from a standby; %d writes, of which %d were left in quarantine",
		seed, tally.kinds, tally.fences, tally.promotions, tally.writes, tally.givenUp)
}

func (r *rack) explainFailure(n int, kind string) {
	if !r.t.Failed() {
		return
	}
	r.t.Logf("that was failure %d, %s: %s", n, kind, r.admin.Get("/ferry/v1/failover-status").Body)
	for _, id := range r.admin.Get("/ferry/v1/failovers?limit=2").Each("failovers", "id") {
		r.t.Logf("%s", r.admin.Get("/ferry/v1/failovers/"+id).Body)
	}
	ops, _ := db.All[operationdb.Operation](r.backends.DB.Read(r.t.Context()).Order("id"))
	for _, op := range ops {
		r.t.Logf("%s %s of %s: %s at %s, %+v",
			op.CreatedAt.Format(time.StampMilli), op.Kind, op.Subject, op.State, op.Step, op.Failure)
	}
}
