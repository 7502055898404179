//go:build bench

// This benchmark measures networks on OVN, with real guests. docs/performance.md gives the method.
package network_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/test/teams"
)

const runs, moves = 15, 7

func TestMain(m *testing.M) { bridged.Main(m, guest.Idle, guest.Network) }

type rig struct {
	*bridged.Cloud
	site *teams.Site
}

// start runs each role as a process of its own, on MariaDB and RabbitMQ.
func start(t *testing.T, flags ...string) *bridged.Cloud {
	return bridged.Start(t, "../../bin/ferry", append(flags, "--split",
		"--db", services.StartMariaDB(t).NewDatabase(t), "--bus", services.StartRabbitMQ(t).URL())...)
}

func TestNetworks(t *testing.T) {
	var flatGap float64
	t.Run("flat", func(t *testing.T) {
		s := start(t).Boot(guest.Idle)
		flatGap = medianGap(t, s, "", bridged.Address(s))
	})

	c := start(t, "--network", "ovn", "--set", "network.flat=[]")
	r := rig{c, teams.NewSite(c.Admin, c.Path())}
	g := r.site.NewTeam("red").Create("host1", "10.0.0.11").Await()
	r.rules(g)
	if gap := medianGap(t, g.Server, string(g.Outside), g.Floating); flatGap > 0 {
		t.Logf("longest gaps: %.0f ms on OVN, %.0f ms on a bridge", 1000*gap, 1000*flatGap)
		measure.AtMost(t, "a live move's gap on OVN against a bridge", gap/flatGap, 2)
	}
	r.writes(r.ports())
}

func medianGap(t *testing.T, s apitest.Server, namespace string, address netip.Addr) float64 {
	var gaps []float64
	for range moves {
		gaps = append(gaps, measure.LongestGap(t, namespace, address, func() {
			s.Act(apitest.MigrateLive).Want(http.StatusAccepted)
			// Polls are few, since they share the processors with the move.
			for s.Show().Text("status") == "MIGRATING" {
				time.Sleep(100 * time.Millisecond)
			}
		}))
		require.Equal(t, "completed", s.Move().Text("status"), "%s", s.Move().Body)
	}
	t.Logf("gaps: %.3f", gaps)
	return measure.Median(gaps)
}

func (r rig) northbound() string { return "unix:" + r.Path("ovn", "nb.sock") }

func (r rig) nbctl(args ...string) {
	r.Run("ovn-nbctl", append([]string{"--db=" + r.northbound(), "--timeout=200"}, args...)...)
}

// settle waits until OVN has nothing left to do.
func (r rig) settle() {
	r.nbctl("--wait=hv", "sync")
	time.Sleep(300 * time.Millisecond)
}

// untilOpen sends a SYN every 3 ms to a port on which nothing listens. It returns the seconds from the start of open
// until the first SYN was sent that the guest then refused.
func (r rig) untilOpen(g *teams.Guest, port uint16, open func()) float64 {
	var probes sync.WaitGroup
	var mu sync.Mutex
	var answered []float64
	ctx, stop := context.WithTimeout(r.T.Context(), time.Minute)
	defer stop()
	const lead = 50 * time.Millisecond
	began := time.Now().Add(lead)
	probes.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(3 * time.Millisecond) {
			probes.Go(func() {
				sent := time.Since(began).Seconds()
				if _, err := g.Outside.Dial(g.Floating, port, 200*time.Millisecond); errors.Is(err, syscall.ECONNREFUSED) {
					mu.Lock()
					defer mu.Unlock()
					answered = append(answered, sent)
					stop()
				}
			})
		}
	})
	time.Sleep(time.Until(began))
	open()
	probes.Wait()
	require.NotEmpty(r.T, answered, "the port never opened")
	require.Positive(r.T, slices.Min(answered), "the port was open already")
	return slices.Min(answered)
}

func (r rig) rules(g *teams.Guest) {
	// The baseline has a group of its own, since Ferry would take a stranger's ACL out of one of its groups.
	r.nbctl("pg-add", "bare", g.Port.ID)
	var ferry, bare, bareOpen []float64
	for run := range uint16(runs) {
		r.settle()
		ferry = append(ferry, r.untilOpen(g, 1000+run, func() { g.Allow(1000 + run) }))
		r.settle()
		match := fmt.Sprint("outport == @bare && ip4 && tcp.dst == ", 2000+run)
		bareOpen = append(bareOpen, r.untilOpen(g, 2000+run, func() {
			bare = append(bare, measure.Seconds(func() {
				r.nbctl("--wait=hv", "acl-add", "bare", "to-lport", "1002", match, "allow-related")
			}))
		}))
	}
	r.nbctl("pg-del", "bare")
	of := func(seconds []float64) float64 { return 1000 * measure.Median(seconds) }
	r.T.Logf("a rule lets a packet in after %.0f ms; ovn-nbctl's after %.0f ms, and it returns after %.0f ms",
		of(ferry), of(bareOpen), of(bare))
	measure.AtMost(r.T, "a rule's milliseconds", of(ferry), 1.5*of(bare)+50)
}

// ports fills one network and one group. It returns a function that adds a port there, and waits until OVN has it.
func (r rig) ports() (add func() (answered, written float64)) {
	// PORTS is for trying the benchmark itself.
	many, err := strconv.Atoi(cmp.Or(os.Getenv("PORTS"), "10000"))
	require.NoError(r.T, err)
	network, _ := r.Admin.NewNetwork("large", "10.128.0.0/16")
	fields := apitest.JSONf(`"network_id": %s`, network.ID)
	client, count := ovsdb.New(config.Network{NorthboundConnection: r.northbound()}), 0

	var seen sync.Map
	var watching sync.WaitGroup
	r.T.Cleanup(watching.Wait)
	watching.Go(func() {
		_ = client.Monitor(r.T.Context(), "Logical_Switch_Port", []string{"name"}, func(_ string, row ovsdb.Row, _ bool) {
			seen.LoadOrStore(row["name"].Text(), time.Now())
		})
	})
	await := func(id string) (at time.Time) {
		r.site.Until("OVN has the port", func() bool {
			stored, found := seen.Load(id)
			at, _ = stored.(time.Time)
			return found
		})
		return at
	}
	add = func() (answered, written float64) {
		began := time.Now()
		id := network.NewPort("").ID
		answered, count = time.Since(began).Seconds(), count+1
		return answered, await(id).Sub(began).Seconds()
	}
	timeAmong := func(ports int) (answered, written float64) {
		filling := measure.Seconds(func() {
			var made []struct{ ID string }
			for count < ports {
				batch := slices.Repeat([]string{"{" + fields + "}"}, min(500, ports-count))
				reply := r.Admin.Post(apitest.Neutron+"ports", `{"ports": [`+strings.Join(batch, ",")+"]}")
				var body struct{ Ports []struct{ ID string } }
				require.NoError(r.T, json.Unmarshal(reply.Want(http.StatusCreated).Body, &body))
				made, count = append(made, body.Ports...), count+len(batch)
			}
			for _, port := range made {
				await(port.ID)
			}
		})
		var answers, writes []float64
		for range runs {
			r.settle()
			answered, written := add()
			answers, writes = append(answers, answered), append(writes, written)
		}
		answered, written = measure.Median(answers), measure.Median(writes)
		r.T.Logf("among %d ports, made in %.1f s, a create is answered in %.1f ms, and is in OVN after %.1f ms",
			ports, filling, 1000*answered, 1000*written)
		return answered, written
	}
	fewAnswered, fewWritten := timeAmong(100)
	manyAnswered, manyWritten := timeAmong(many)
	measure.AtMost(r.T, "a port's create among many against 100", manyAnswered/fewAnswered, 2)
	measure.AtMost(r.T, "the same, until OVN has it", manyWritten/fewWritten, 2)
	return add
}

// writesSince counts the transactions in the northbound database's own file, whoever made them.
func (r rig) writesSince(since time.Time) (count float64) {
	for line := range strings.Lines(r.Read("ovn", "nb.db")) {
		var record struct {
			Date    int64  `json:"_date"`
			Comment string `json:"_comment"`
		}
		if json.Unmarshal([]byte(line), &record) == nil && record.Date >= since.UnixMilli() &&
			!strings.HasPrefix(record.Comment, "compacting") {
			count++
		}
	}
	return count
}

func (r rig) writes(addPort func() (answered, written float64)) {
	r.settle()
	idle := time.Now()
	time.Sleep(config.Default().Network.RepairInterval.Duration + 10*time.Second)
	measure.AtMost(r.T, "writes while nothing changes", r.writesSince(idle), 0)

	// The next conductor waits for the lease to lapse, and then compares everything.
	killed := time.Now()
	require.NoError(r.T, syscall.Kill(r.PID("run", "conductor.pid"), syscall.SIGKILL))
	time.Sleep(20 * time.Second)
	measure.AtMost(r.T, "writes after a restart", r.writesSince(killed), 0)
	_, written := addPort()
	assert.Less(r.T, written, 1.0, "the new conductor had not finished its comparison")
	assert.Positive(r.T, r.writesSince(killed), "a write is counted")
}
