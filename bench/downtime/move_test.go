//go:build bench

package downtime_test

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/test/apitest"
)

// move is one migration of a running guest, in seconds and bytes.
type move struct {
	off, shutdown, boot, longestGap float64
	sent, sentOff, allocated        float64
}

// migrate times a move from outside: from the exit of the source's QEMU until the API shows the result.
func (r *rig) migrate(s apitest.Server) (m move) {
	r.awaitWorkload(s)
	source, writesBefore := s.Host(), len(guest.Writes(s.Console()))
	m.allocated = r.allocated(r.file(source, s, "root.qcow2"))
	qemu := r.watchQEMU(source, s)

	s.Act(apitest.Migrate).Want(http.StatusAccepted)
	qemu()
	var shown apitest.Reply
	m.off = timed(func() {
		for shown = s.Show(); shown.Text("status") == "RESIZE"; shown = s.Show() {
			time.Sleep(10 * time.Millisecond)
		}
	})
	require.Equal(r.t, []string{"VERIFY_RESIZE", "1"},
		[]string{shown.Text("status"), shown.Text("OS-EXT-STS:power_state")})
	m.boot = timed(func() {
		apitest.Until(r.t, "the guest has booted", func() bool { return strings.Contains(s.Console(), "READY") })
	})

	record := r.admin.Get("/ferry/v1/moves").Part("moves/0")
	m.shutdown = number(r.t, record.Text("shutdown_seconds"))
	m.sent = number(r.t, record.Text("bytes_sent"))
	m.sentOff = number(r.t, record.Text("bytes_sent_off"))
	m.longestGap = longestGap(guest.Writes(r.read(r.file(source, s, "console.log"))), writesBefore)
	r.t.Logf("%+.3v", m)
	s.Does(apitest.Confirm, "ACTIVE")
	return m
}

// longestGap returns the longest time that the guest waited for one write, starting at the index from.
func longestGap(writes []guest.Write, from int) (seconds float64) {
	for i := max(from, 1); i < len(writes); i++ {
		seconds = max(seconds, (writes[i].At - writes[i-1].At).Seconds())
	}
	return seconds
}

// watchQEMU returns a function that waits for the guest's present process to exit.
func (r *rig) watchQEMU(host string, s apitest.Server) (await func()) {
	pid := r.read(r.path("cloud/hosts", host, "libvirt/run/libvirt/qemu/run", vm.DomainName(s.ID)+".pid"))
	fd, err := unix.PidfdOpen(int(number(r.t, strings.TrimSpace(pid))), 0)
	require.NoError(r.t, err)
	return func() {
		defer func() { _ = unix.Close(fd) }()
		for {
			exited, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}},
				int((5 * time.Minute).Milliseconds()))
			if !errors.Is(err, unix.EINTR) {
				require.Equal(r.t, 1, exited, "the guest never stopped: %v", err)
				return
			}
		}
	}
}

// cost is what one copy of a disk took, at both ends.
type cost struct{ seconds, cpuSeconds float64 }

// migrateStopped measures a whole move, from the request to VERIFY_RESIZE. The server is stopped, so that no
// guest takes CPU time.
func (r *rig) migrateStopped(s apitest.Server) (c cost) {
	before := r.cpuSeconds()
	c.seconds = timed(func() {
		s.Act(apitest.Migrate).Want(http.StatusAccepted)
		for s.Show().Text("status") == "RESIZE" {
			time.Sleep(50 * time.Millisecond)
		}
	})
	c.cpuSeconds = r.cpuSeconds() - before
	s.Does(apitest.Confirm, "SHUTOFF")
	return c
}
