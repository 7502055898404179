package libvirt

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

func suspendProcess(t *testing.T, pid int) (resume func()) {
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	resume = sync.OnceFunc(func() { assert.NoError(t, syscall.Kill(pid, syscall.SIGCONT)) })
	t.Cleanup(resume)
	return resume
}

func TestACallOfAHungLibvirtdEndsAndIsNotOvertaken(t *testing.T) {
	h := startHost(t)
	g := h.ferryGuest(t, nil).define()
	cfg := h.Config()
	cfg.Timeout.Duration = 4 * time.Second
	impatient := hostWith(t, h.Host, cfg).driver
	_, err := impatient.Overview(t.Context())
	require.NoError(t, err)
	resume := suspendProcess(t, h.PID)

	cancelled, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	var calls sync.WaitGroup
	calls.Go(func() {
		_, err := h.driver.Inspect(cancelled, g.ID)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
	err = impatient.Start(t.Context(), g.ID)
	calls.Wait()
	hung, is := errors.AsType[virt.HungError](err)
	require.True(t, is, err)
	assert.False(t, hung.OnGuest)
	assert.True(t, fault.Is(err, fault.Unavailable), "the start may yet happen")
	assert.ErrorContains(t, err, "libvirtd has been silent for 4s")

	// libvirtd now carries out the start that timed out, and the next call must see its effect.
	resume()
	guest, err := impatient.Inspect(t.Context(), g.ID)
	require.NoError(t, err)
	assert.True(t, guest.Running)
}

func TestAHeartbeatDoesNotWaitForAGuestWhoseQEMUHangs(t *testing.T) {
	h := startHost(t)
	g := h.ferryGuest(t, nil).define().start()
	heartbeat := func() {
		_, err := h.driver.Describe(t.Context(), virt.AllowCached)
		require.NoError(t, err)
		guests, err := h.driver.Overview(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []virt.Guest{{ID: g.ID, Copy: g.Copy, Running: true}}, guests)
	}
	heartbeat()
	resume := suspendProcess(t, h.QEMU(g.ID))
	// These are more calls than libvirtd has workers, and far more than it serves for one client.
	var calls sync.WaitGroup
	var ended atomic.Int64
	defer calls.Wait()
	defer resume()
	for range 30 {
		calls.Go(func() {
			_ = h.driver.Pause(t.Context(), g.ID)
			ended.Add(1)
		})
	}
	require.Eventually(t, h.driver.(*hypervisor).IsFull, time.Minute, 10*time.Millisecond)

	heartbeat()
	heartbeat()
	assert.Zero(t, ended.Load())
}
