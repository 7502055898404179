//go:build soak

// These tests check that one member who loads the API as heavily as the limits allow neither crashes the
// process nor delays another user.
package members_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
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

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

const hosts = 20

// cloud is `ferry dev` with every role in one process, whose data segment is limited to 1 GiB.
type cloud struct {
	t     *testing.T
	child *process.Child
	admin apitest.User
	image string
	// victim belongs to a user who only looks at it.
	victim apitest.Server
}

func start(t *testing.T) *cloud {
	dir, address := t.TempDir(), "127.0.0.1:"+services.FreePort(t)
	cmd := exec.Command("prlimit", "--data=1073741824", "../../../bin/ferry",
		"dev", "--driver", "sim", "--hosts", fmt.Sprint(hosts), "--dir", dir,
		"--listen", address, "--set", "log.level=error", "--set", "conductor.service_down_time=5m")
	cmd.Stderr = t.Output()
	child, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, child.Stop(time.Minute)) })
	apitest.Until(t, "the cloud is ready", func() bool {
		_, err := os.Stat(filepath.Join(dir, "openrc"))
		return err == nil
	})
	password, err := os.ReadFile(filepath.Join(dir, "admin-password"))
	require.NoError(t, err)
	c := &cloud{t: t, child: child, admin: apitest.Login(t, "http://"+address, "admin", string(password))}
	c.image = c.admin.NewImage("raw", []byte("any bytes"))
	c.victim = c.admin.NewTenant("victim", "member").Boot("1", c.image)
	return c
}

func (c *cloud) proc(file string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", c.child.PID(), file))
	require.NoError(c.t, err, "the process has died")
	return string(text)
}

func (c *cloud) peakMiB() (mib int) {
	_, rest, _ := strings.Cut(c.proc("status"), "VmHWM:")
	_, err := fmt.Sscan(rest, &mib)
	require.NoError(c.t, err, "the process has died")
	return mib >> 10
}

// cpuTicks is the process's user and system time.
func (c *cloud) cpuTicks() (ticks int) {
	_, rest, _ := strings.Cut(c.proc("stat"), ") ")
	for _, field := range strings.Fields(rest)[11:13] {
		n, err := strconv.Atoi(field)
		require.NoError(c.t, err)
		ticks += n
	}
	return ticks
}

// watch fetches the victim's server repeatedly for a time, and returns the 95th percentile of the latency.
// Every request must succeed.
func (c *cloud) watch(span time.Duration) time.Duration {
	var times []time.Duration
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		began := time.Now()
		c.victim.Show()
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	return times[len(times)*95/100]
}

// request is one that a member sends again and again.
type request struct {
	method, path, header string
	// body makes the body of the nth request.
	body func(n int64) io.Reader
}

func text(body string) func(int64) io.Reader {
	return func(int64) io.Reader { return strings.NewReader(body) }
}

// flood repeats a request on many connections until stop is called. stop returns how often each status came,
// with 0 for requests that got no reply.
func flood(u apitest.User, connections int, r request) (stop func() map[int]int) {
	ctx, cancel := context.WithCancel(context.Background())
	sender := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: connections}}
	var senders sync.WaitGroup
	var mu sync.Mutex
	var tries atomic.Int64
	statuses := map[int]int{}
	for range connections {
		senders.Go(func() {
			for ctx.Err() == nil {
				status := send(ctx, sender, u, r, tries.Add(1))
				mu.Lock()
				statuses[status]++
				mu.Unlock()
			}
		})
	}
	return func() map[int]int {
		cancel()
		senders.Wait()
		sender.CloseIdleConnections()
		return statuses
	}
}

func send(ctx context.Context, sender *http.Client, u apitest.User, r request, n int64) (status int) {
	var body io.Reader
	if r.body != nil {
		body = r.body(n)
	}
	out, _ := http.NewRequestWithContext(ctx, r.method, u.URL+r.path, body)
	out.Header = http.Header{"X-Auth-Token": {u.Token}, "Content-Type": {"application/json"}}
	if strings.HasPrefix(r.header, "Accept: text/") { // it is for the dashboard
		out.Header = http.Header{"Cookie": {"ferry_token=" + u.Token}}
	}
	if name, value, given := strings.Cut(r.header, ": "); given {
		out.Header.Set(name, value)
	}
	response, err := sender.Do(out)
	if err != nil {
		return 0
	}
	_, _ = io.Copy(io.Discard, response.Body)
	_ = response.Body.Close()
	return response.StatusCode
}
