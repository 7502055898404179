//go:build soak

// These tests migrate real guests live, over and over, and break each part of the way.
package live_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/backoff"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

const ferry = "../../../bin/ferry"

func TestMain(m *testing.M) { bridged.Main(m, guest.Records) }

func other(host string) string { return map[string]string{"host1": "host2", "host2": "host1"}[host] }

// background runs fn until the returned function is called, or the test ends.
func background(t *testing.T, fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { fn(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

var wroteLine = regexp.MustCompile(`^WROTE (\d+) \d+\r?\n$`)

// watchWrites follows the console log of every copy on both hosts, and fails the test if the guest announces
// a write twice. That happens if two copies run at once, and if a guest goes on without a write that it has
// acknowledged.
func watchWrites(c *bridged.Cloud, instances string) {
	type follower struct {
		file *os.File
		read int64
		line string
	}
	background(c.T, func(ctx context.Context) {
		logs, announced := map[string]*follower{}, map[string]string{}
		for backoff.Sleep(ctx, 10*time.Millisecond) == nil {
			paths, _ := filepath.Glob(filepath.Join(instances, "*", "console.log"))
			for _, path := range paths {
				if logs[path] == nil {
					if file, err := os.Open(path); err == nil {
						logs[path] = &follower{file: file}
					}
				}
			}
			for path, log := range logs {
				if info, _ := log.file.Stat(); info.Size() < log.read { // A boot empties the log.
					log.read, log.line = 0, ""
				}
				fresh, _ := io.ReadAll(io.NewSectionReader(log.file, log.read, 1<<30))
				log.read += int64(len(fresh))
				for line := range strings.Lines(log.line + string(fresh)) {
					log.line = ""
					if match := wroteLine.FindStringSubmatch(line); match != nil {
						assert.Empty(c.T, announced[match[1]], "write %s is announced again in %s", match[1], path)
						announced[match[1]] = path
					} else if !strings.HasSuffix(line, "\n") {
						log.line = line
					}
				}
			}
		}
		assert.NotEmpty(c.T, announced)
		for _, log := range logs {
			_ = log.file.Close()
		}
	})
}

// converse keeps one TCP connection to the guest busy. The returned function ends it, and gives the longest
// wait for an echo.
func converse(s Server) (end func() time.Duration) {
	conn := bridged.Dial(s, guest.EchoPort)
	var longest time.Duration
	stop := background(s.T.(*testing.T), func(ctx context.Context) {
		echoes := bufio.NewReader(conn)
		for n := 0; backoff.Sleep(ctx, 10*time.Millisecond) == nil; n++ {
			sent, began := fmt.Sprintln(n), time.Now()
			_ = conn.SetDeadline(began.Add(2 * time.Minute))
			_, _ = io.WriteString(conn, sent)
			echo, err := echoes.ReadString('\n')
			if !assert.NoError(s.T, err, "the connection broke") || !assert.Equal(s.T, sent, echo) {
				return
			}
			longest = max(longest, time.Since(began))
		}
	})
	return func() time.Duration {
		stop()
		return longest
	}
}

func lastWrite(s Server) int {
	s.T.Helper()
	last, err := guest.AwaitWrite(s.T.Context(), func(context.Context) (string, error) { return s.Console(), nil })
	require.NoError(s.T, err)
	return last
}

// settled checks that the guest writes on the server's host, and that nothing is left on the other.
func settled(c *bridged.Cloud, s Server) {
	c.T.Helper()
	require.Equal(c.T, "ACTIVE", s.Show().Text("status"), "%s", s.Move().Body)
	var findings string
	for deadline := time.Now().Add(time.Minute); findings != "[]"; time.Sleep(100 * time.Millisecond) {
		require.True(c.T, time.Now().Before(deadline), "the doctor finds %s after %s", findings, s.Move().Body)
		findings = string(c.Admin.Post("/ferry/v1/doctor", "{}").Part("diagnosis/findings").Body)
		if !strings.Contains(findings, s.ID) && !strings.Contains(findings, "cannot be examined") {
			findings = "[]"
		}
	}
	require.Equal(c.T, "running", c.Virsh(s.Host(), "domstate", s.ID))
	require.Empty(c.T, c.Virsh(other(s.Host()), "list", "--all", "--uuid"))
	before := guest.LastWrite(s.Console())
	Until(c.T, "the guest writes on", func() bool { return guest.LastWrite(s.Console()) > before })
}

// keepsItsWrites restarts the guest, which then checks every record on its disk.
func keepsItsWrites(s Server) {
	s.T.Helper()
	announced := guest.LastWrite(s.Console())
	s.Does(HardReboot, "ACTIVE")
	require.GreaterOrEqual(s.T, bridged.Booted(s).Writes, announced)
}
