package e2e_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/durable"
	. "github.com/ferry/ferry/test/apitest"
)

// protected is a modelled server with a standby, which is read from the hosts' own files.
type protected struct {
	*modelled
	hosts []string
}

// standby returns the zero Copy unless exactly one other host has a standby.
func (p protected) standby() (found journal.Copy, host, dir string) {
	count := 0
	for _, name := range p.hosts {
		state := filepath.Join(p.dir, "hosts", name, "state")
		file := durable.DoubleBufferedFile{Path: filepath.Join(state, "journal", p.s.ID+".json")}
		encoded, _ := file.Read() // A host may not know the server.
		var record journal.Record
		_ = json.Unmarshal(encoded, &record)
		for _, c := range record.Copies {
			if c.Role == journal.Standby {
				found, host, dir, count = c, name, filepath.Join(state, "instances", c.Dir), count+1
			}
		}
	}
	if count != 1 {
		return journal.Copy{}, "", ""
	}
	return found, host, dir
}

// caughtUp waits for two rounds. The second has found nothing to send, and has waited for the merge after the first.
func (p protected) caughtUp() (c journal.Copy, host, dir string) {
	for range 2 {
		now := time.Now()
		Until(p.t, "the standby has caught up", func() bool {
			c, host, dir = p.standby()
			return c.Point.At.After(now)
		})
	}
	return c, host, dir
}

func (p protected) checkStandby() {
	c, _, dir := p.caughtUp()
	p.holds("the standby", dir, c.Tops, p.disks)
	require.Len(p.t, c.Snapshots, len(p.snapshots))
	for id, model := range p.snapshots {
		p.holds("a snapshot on the standby", dir, c.Snapshots[id], model)
	}
}

func (p protected) wholeReads() int {
	return strings.Count(p.log.String(), "reading a whole disk for its standby")
}

// rewrite changes every block of the model.
func (p protected) rewrite() {
	for disk, model := range p.disks {
		pattern := 1 + p.random.IntN(255)
		copy(model, bytes.Repeat([]byte{byte(pattern)}, len(model)))
		p.qemuIO(disk, fmt.Sprintf("write -q -P %d 0 %d", pattern, len(model)))
	}
}

func (p protected) fail(host, how string) {
	p.run("ferry", "dev", "fail", host, "--dir", p.dir, "--how", how)
}

func (p protected) mend(host string) { p.run("ferry", "dev", "mend", host, "--dir", p.dir) }

// cutARound cuts the power of the standby's host when one disk has arrived, and the other has not.
func (p protected) cutARound() {
	_, host, dir := p.caughtUp()
	before := p.disks.clone()
	p.fail(host, "network")
	p.rewrite()
	p.mend(host)
	Until(p.t, "the second disk is arriving", func() bool {
		arriving, _ := filepath.Glob(filepath.Join(dir, "*.qcow2.part"))
		return len(arriving) >= 2
	})
	p.fail(host, "power")
	c, _, _ := p.standby()
	// A very slow machine may have finished the round.
	if left, _ := filepath.Glob(filepath.Join(dir, "*.qcow2.part")); len(left) < 2 {
		p.t.Log("the round ended before the cut")
	} else {
		p.holds("the standby after the cut", dir, c.Tops, before)
	}
	p.mend(host)
}

// verifyMends damages the standby behind its host's back.
func (p protected) verifyMends() {
	p.run("ferry", "server", "protect", p.s.ID, "--verify")
	c, _, dir := p.caughtUp()
	p.run("qemu-io", "-f", "qcow2", "-c", "write -q -P 7 3M 1", "-c", "write -q -P 7 900M 1",
		filepath.Join(dir, c.Tops["root"]))
	output, err := p.try("ferry", "server", "protect", p.s.ID, "--verify")
	require.Error(p.t, err)
	assert.Contains(p.t, output+err.Error(), "128 KiB")
}

func (p protected) findings() []string {
	return p.admin.Post("/ferry/v1/doctor", `{}`).Part("diagnosis").Each("findings", "kind")
}

// failOver cuts the power of the guest's host, and checks the server on the standby's.
func (p protected) failOver() {
	_, standbyHost, _ := p.caughtUp()
	dead := p.s.Host()
	p.fail(dead, "power")
	p.run("ferry", "host", "evacuate", dead, "--yes")
	p.s.Settles("ACTIVE")
	require.Equal(p.t, standbyHost, p.s.Host())
	p.mend(dead)
	Until(p.t, "the old copy is quarantined", func() bool {
		return slices.Contains(p.findings(), "quarantine")
	})
	p.run("ferry", "doctor", "--discard", p.s.ID)
	Until(p.t, "it is discarded", func() bool { return !slices.Contains(p.findings(), "quarantine") })
	p.tracked = false
}

var standbyActions = map[string]func(protected){
	"cut a round": protected.cutARound,
	"verify":      protected.verifyMends,
	"fail over":   protected.failOver,
	// This goes behind the agent's back, so it must not meet an export.
	"lose a snapshot": func(p protected) {
		p.caughtUp()
		p.loseASnapshot()
	},
}

// mayReadAll lists the actions after which the whole disks may have to be compared.
var mayReadAll = []string{
	"roll back", "roll back to drop", "revert", "keep the writes", "crash the guest", "lose a snapshot", "fail over",
}

// playProtected is playModel for a server with a standby, which then gets a volume. Every move goes to the standby's
// host.
func playProtected(t *testing.T, seed uint64, actions []string) {
	m := startModelled(t, seed, false, "--set", "replication.interval=200ms", "--set", "transfer.bandwidth=16MiB/s",
		"--set", "log.level=info")
	m.discard = "write -z -u" // QEMU may ignore a discard during an export.
	p := protected{m, []string{"host1", "host2"}}
	p.run("ferry", "server", "protect", p.s.ID)
	p.attachVolume()
	p.checkStandby()
	require.Equal(t, len(p.disks), p.wholeReads())
	for _, action := range actions {
		began, reads := time.Now(), p.wholeReads()
		p.write()
		t.Log(action)
		if do := standbyActions[action]; do != nil {
			do(p)
		} else {
			modelActions[action](m)
		}
		p.write()
		p.checkStandby()
		p.check()
		if !slices.Contains(mayReadAll, action) {
			require.Equal(t, reads, p.wholeReads(), "a whole disk was read")
		}
		if strings.HasPrefix(action, "migrate") {
			sent, err := strconv.Atoi(p.s.Move().Text("bytes_sent"))
			require.NoError(t, err)
			require.Less(t, sent, modelBytes, "only the rest was sent")
		}
		t.Log(" took", time.Since(began).Round(time.Millisecond))
	}
	p.checkBackups()
}

func TestAStandbyEqualsAModelThroughMovesCutsAndAFailover(t *testing.T) {
	t.Parallel()
	playProtected(t, 1, []string{
		"back up", "cut a round", "snapshot", "migrate", "migrate live",
		"back up", "verify", "roll back", "crash the guest",
		"fail over",
	})
}

// RAPID_CHECKS sets the number of cases, as `make soak` does. Each takes about two minutes.
func TestAStandbyEqualsAModelWhateverHappens(t *testing.T) {
	if os.Getenv("RAPID_CHECKS") == "" {
		t.Skip("it runs in make soak")
	}
	names := slices.Concat(slices.Sorted(maps.Keys(modelActions)), slices.Sorted(maps.Keys(standbyActions)))
	// Those kills need each role in a process of its own.
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "kill") })
	rapid.Check(t, func(r *rapid.T) {
		seed, actions := rapid.Uint64().Draw(r, "seed"), rapid.Permutation(append(names, "snapshot")).Draw(r, "actions")
		if !t.Run("case", func(t *testing.T) { playProtected(t, seed, actions) }) {
			r.Fail()
		}
	})
}
