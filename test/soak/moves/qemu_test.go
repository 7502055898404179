//go:build soak

package moves_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/test/invariant"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/sim"
)

var (
	diskPath   = regexp.MustCompile(`/hosts/(host\d)/state/instances/([^/.]+)\.[^/]+/[^/]+\.qcow2$`)
	copyInXML  = regexp.MustCompile(`copy="([^"]+)"`)
	bootReport = regexp.MustCompile(`READY .* data=(\w+) .* writes=(\d+)\s`)
)

// run is one QEMU process that has a guest's disk open, from its start to its exit.
type run struct {
	on      invariant.Event
	console string
}

// watchQEMU follows the machine's processes, and so sees a QEMU that libvirt has lost track of too.
func (c *cloud) watchQEMU() func() ([]invariant.Event, error) {
	var mu sync.Mutex
	var ended []invariant.Event
	runs := map[string]run{}
	var watching sync.WaitGroup
	c.t.Cleanup(watching.Wait)
	watching.Go(func() {
		for backoff.Sleep(c.t.Context(), 50*time.Millisecond) == nil {
			// Starts are looked for before stops, so two runs that touch are never taken to overlap.
			var started []string
			pids, _ := filepath.Glob("/proc/[0-9]*")
			for _, pid := range pids {
				name, _ := os.Readlink(pid + "/exe")
				if strings.Contains(name, "qemu-system") && runs[pid].console == "" && c.diskOf(pid) != "" {
					started = append(started, pid)
				}
			}
			mu.Lock()
			for pid, r := range runs {
				if c.diskOf(pid) == "" {
					ended = append(ended, c.eventsOf(r)...)
					delete(runs, pid)
				}
			}
			for _, pid := range started {
				if disk := c.diskOf(pid); disk != "" {
					runs[pid] = c.runOn(disk)
				}
			}
			mu.Unlock()
		}
	})
	return func() ([]invariant.Event, error) {
		mu.Lock()
		defer mu.Unlock()
		events := slices.Clone(ended)
		for _, r := range runs {
			events = append(events, c.eventsOf(r)[0])
		}
		return events, nil
	}
}

// diskOf returns a layer of this cloud's that a process has open, or "".
func (c *cloud) diskOf(pid string) string {
	files, _ := os.ReadDir(pid + "/fd")
	for _, file := range files {
		path, _ := os.Readlink(pid + "/fd/" + file.Name())
		if strings.HasPrefix(path, c.dir) && diskPath.MatchString(path) {
			return path
		}
	}
	return ""
}

func (c *cloud) runOn(disk string) run {
	parts := diskPath.FindStringSubmatch(disk)
	r := run{console: filepath.Join(filepath.Dir(disk), layers.ConsoleName)}
	r.on = invariant.Event{
		Host: parts[1], PowerEvent: sim.PowerEvent{At: time.Now(), ServerID: parts[2], On: true, Writes: invariant.Unknown},
	}
	definition, _ := os.ReadFile(c.path("hosts", parts[1], "libvirt/etc/libvirt/qemu", "ferry-"+parts[2]+".xml"))
	if found := copyInXML.FindSubmatch(definition); found != nil {
		r.on.Copy = string(found[1])
	}
	return r
}

// eventsOf returns a run's start and stop events. The start has the writes that the guest found at boot, and
// the stop has those that it has announced since.
func (c *cloud) eventsOf(r run) []invariant.Event {
	on, off := r.on, r.on
	off.At, off.On = time.Now(), false
	console, _ := os.ReadFile(r.console)
	if report := bootReport.FindStringSubmatch(string(console)); report != nil {
		assert.Equal(c.t, "ok", report[1], "the data of %s on %s", on.ServerID, on.Host)
		on.Writes, _ = strconv.Atoi(report[2])
		off.Writes = max(on.Writes, guest.LastWrite(string(console)))
	}
	return []invariant.Event{on, off}
}
