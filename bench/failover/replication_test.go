//go:build bench

package failover_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

func TestWhatProtectionCostsTheGuest(t *testing.T) {
	const runs, span = 3, 3 * interval
	for workload, written := range map[guest.Workload]func(console string) int{
		guest.Busy:  func(console string) int { return strings.Count(console, ".") },
		guest.Flood: guest.LastWrite,
	} {
		t.Run(string(workload), func(t *testing.T) {
			c := start(t)
			s := c.Boot(workload)
			count := func() int {
				console, err := os.ReadFile(file(c, s, "console.log"))
				require.NoError(t, err)
				return written(string(console))
			}
			rate := func() float64 {
				before := count()
				took := measure.Seconds(func() { time.Sleep(span) })
				return float64(count()-before) / took
			}
			var plain, protected []float64
			time.Sleep(interval) // The first pass over a disk allocates it.
			for range runs {
				plain = append(plain, rate())
				c.Ferry("server", "protect", s.ID)
				protected = append(protected, rate())
				t.Log("lag:", s.Standby().Text("lag_seconds"))
				c.Ferry("server", "unprotect", s.ID, "--yes")
				c.Run("sync", "-f", c.Path())
			}
			t.Logf("writes a second: %.1f unprotected, %.1f protected", plain, protected)
			atLeast(t, "the throughput, protected against not", measure.Median(protected)/measure.Median(plain), 0.9)
		})
	}
}

// transferred asks the kernel for the bytes, both ways, on the connection to a standby's host.
func transferred(c *bridged.Cloud, host string) (total float64) {
	var identity struct{ Port string }
	require.NoError(c.T, json.Unmarshal([]byte(c.Read("hosts", host, "state", "host.json")), &identity))
	sockets := c.Run("ss", "-tinH", "state", "established", "dport", "=", ":"+identity.Port)
	counters := regexp.MustCompile(`bytes_(?:sent|received):(\d+)`).FindAllStringSubmatch(sockets, -1)
	require.Len(c.T, counters, 2, sockets)
	for _, counter := range counters {
		bytes, _ := strconv.ParseFloat(counter[1], 64)
		total += bytes
	}
	return total
}

func TestTheBytesOfARound(t *testing.T) {
	const changed = 500
	c := start(t)
	s := c.Boot(guest.Idle)
	c.Ferry("server", "protect", s.ID)
	time.Sleep(40 * time.Second) // The guest writes out what its boot has left in its cache.
	host := bridged.Protected(s)

	before := transferred(c, host)
	time.Sleep(time.Minute)
	measure.AtMost(t, "KiB in a minute for an idle guest", (transferred(c, host)-before)/1024, 10)

	var commands []string
	for _, block := range rand.Perm(4096 * mib / blockSize)[:changed] {
		commands = append(commands, fmt.Sprintf(
			`qemu-monitor-command %s --hmp 'qemu-io -d /machine/peripheral/virtio-disk0/virtio-backend "write -q -P 7 %d 4k"'`,
			s.ID,
			1024*mib+block*blockSize,
		))
	}
	before = transferred(c, host)
	require.Empty(t, c.Virsh(s.Host(), strings.Join(commands, ";")))
	bridged.Protected(s)
	ratio := (transferred(c, host) - before) / (changed * blockSize)
	require.GreaterOrEqual(t, ratio, 1.0)
	measure.AtMost(t, "the bytes sent against the changed blocks", ratio, 1.1)
}

func TestAMoveToTheStandby(t *testing.T) {
	c := start(t)
	s := c.Boot(guest.Logged)
	s.Does(apitest.Stop, "SHUTOFF")
	args, data := []string{"-f", "qcow2"}, measure.Noise(t)
	for at := 1024; at < 1024+4096; at += 64 {
		args = append(args, "-c", fmt.Sprintf("write -q -s %s %dM 64M", data, at))
	}
	c.Run("qemu-io", append(args, "-c", "flush", file(c, s, "root.qcow2"))...)
	s.Does(apitest.Start, "ACTIVE")
	bridged.Booted(s)

	move := func() float64 {
		c.Run("sync", "-f", data)
		took := measure.Seconds(func() { s.Does(apitest.Migrate, "VERIFY_RESIZE") })
		t.Logf("%.2f s, %s bytes sent, off for %s s", took, s.Move().Text("bytes_sent"), s.Move().Text("off_seconds"))
		s.Does(apitest.Confirm, "ACTIVE")
		bridged.Booted(s)
		return took
	}
	shape := func() {
		c.Run("tc", "qdisc", "replace", "dev", "lo", "root", "tbf", "rate", "1gbit", "burst", "1mb", "latency", "20ms")
	}
	unshape := func() { c.Run("tc", "qdisc", "delete", "dev", "lo", "root") }
	toStandby := func() (times []float64) {
		for range 3 {
			bridged.Protected(s)
			time.Sleep(rand.N(interval))
			times = append(times, move())
		}
		return times
	}

	plainUnshaped := move()
	shape()
	plain := move()
	unshape()
	t.Logf("the first copy took %.1f s", measure.Seconds(func() { c.Ferry("server", "protect", s.ID) }))
	t.Logf("on the unshaped loopback: %.1f times sooner", plainUnshaped/measure.Median(toStandby()))
	shape()
	defer unshape()
	atLeast(t, "at 1 Gbit/s, times sooner", plain/measure.Median(toStandby()), 10)
}
