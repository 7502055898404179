package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// While libvirtd answers other calls, one call may last this many times libvirt.timeout.
const (
	slowCall = 10
	// memoryCall is for saving or loading all of a guest's memory.
	memoryCall = 240
)

// cancelGrace lets a call whose context has ended finish if it is about to, so that it is not cut between two of its requests.
const cancelGrace = 2 * time.Second

// domainCall is some requests about one domain.
type domainCall = func(*lv.Libvirt, lv.Domain) error

// call makes requests about the host as a whole. It never queues behind those about single domains.
func (h *hypervisor) call(ctx context.Context, fn func(*lv.Libvirt) error) error {
	return h.withWatchdog(ctx, slowCall, func(limit context.Context) error { return h.use(limit, fn, h.drop) })
}

// onDomain makes requests about a domain that do no harm if libvirtd carries them out late.
func (h *hypervisor) onDomain(ctx context.Context, id string, fn domainCall) error {
	return h.callInOrder(ctx, id, slowCall, fn, h.drop)
}

// change is onDomain for requests that later ones must not overtake, such as a start.
func (h *hypervisor) change(ctx context.Context, id string, fn domainCall) error {
	defer h.flushDefinitions()
	return h.changeWithin(ctx, id, slowCall, fn)
}

// flushDefinitions does what libvirt leaves out when it replaces or deletes a definition's file. Without it a power cut
// could bring back one that names a frozen layer as the top. A failure is not the change's, which has been made.
func (h *hypervisor) flushDefinitions() {
	if h.uri.Path == "/system" && h.uri.Host == "" {
		_ = durable.Sync("/etc/libvirt/qemu")
	}
}

// changeWithin holds back the domain's later calls if it is given up: libvirtd carries on regardless,
// and whoever undoes the change has to come after it.
func (h *hypervisor) changeWithin(ctx context.Context, id string, timeouts time.Duration, fn domainCall) error {
	return h.callInOrder(ctx, id, timeouts, fn, func(s *session) {
		ended := make(chan struct{})
		h.mu.Lock()
		defer h.mu.Unlock()
		h.unfinished[id] = ended
		go func() {
			defer close(ended)
			s.drain()
			h.drop(s)
			h.mu.Lock()
			defer h.mu.Unlock()
			if h.unfinished[id] == ended {
				delete(h.unfinished, id)
			}
		}()
	})
}

// unfinishedChange is nil unless a change to the domain was given up and may still be under way.
func (h *hypervisor) unfinishedChange(id string) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.unfinished[id]
}

func (h *hypervisor) callInOrder(ctx context.Context, id string, timeouts time.Duration, fn domainCall, abandon func(*session)) error {
	domain, err := domainOf(id)
	if err != nil {
		return err
	}
	return h.withWatchdog(ctx, timeouts, func(limit context.Context) error {
		if earlier := h.unfinishedChange(id); earlier != nil {
			select {
			case <-earlier:
			case <-limit.Done():
				return context.Cause(limit)
			}
		}
		select {
		case h.domainCalls <- struct{}{}:
			defer func() { <-h.domainCalls }()
		case <-limit.Done():
			return context.Cause(limit)
		}
		return h.use(limit, func(conn *lv.Libvirt) error { return fn(conn, domain) }, abandon)
	})
}

// use runs fn on a session of its own. If limit ends first, fn is interrupted and abandon gets the session.
func (h *hypervisor) use(limit context.Context, fn func(*lv.Libvirt) error, abandon func(*session)) error {
	var s *session
	err := h.subscribe(limit)
	if err == nil {
		s, err = h.getSession(limit)
	}
	if err != nil {
		return cmp.Or(context.Cause(limit), error(unreachable(err)))
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(limit, func() {
		s.interrupt()
		close(interrupted)
	})
	err = fn(s.Libvirt)
	if stop() {
		h.putSession(s)
		return err
	}
	<-interrupted
	abandon(s)
	return context.Cause(limit)
}

// withWatchdog gives fn a context that ends when libvirtd hangs, when the call has had its time, or soon after ctx.
// Any error but libvirt's own answer leaves the outcome unknown.
func (h *hypervisor) withWatchdog(ctx context.Context, timeouts time.Duration, fn func(limit context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	timeout := h.cfg.Timeout.Duration
	overdue := fmt.Errorf("libvirtd has not finished a call in %s: the guest's QEMU or its storage may hang", timeouts*timeout)
	bounded, release := context.WithTimeoutCause(context.WithoutCancel(ctx), timeouts*timeout, guestHung(overdue))
	defer release()
	limit, giveUp := context.WithCancelCause(bounded)
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() {
		if backoff.Sleep(limit, cancelGrace) == nil {
			giveUp(fmt.Errorf("%w: %w", unreachable(errors.New("the call was given up")), ctx.Err()))
		}
	})()
	defer time.AfterFunc(timeout/4, func() {
		for h.answers(limit, timeout*3/4) {
			if backoff.Sleep(limit, timeout/4) != nil {
				return
			}
		}
		giveUp(virt.HungError{Fault: unreachable(fmt.Errorf("libvirtd has been silent for %s (libvirt.timeout)", timeout))})
	}).Stop()

	err := fn(limit)
	if _, answered := errors.AsType[lv.Error](err); err != nil && !answered && !fault.Is(err, fault.Unavailable) {
		return unreachable(err)
	}
	return err
}

// answers is false only if libvirtd keeps a trivial call waiting. One that has exited ends its calls by itself.
func (h *hypervisor) answers(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = h.use(ctx, func(conn *lv.Libvirt) error {
		_, err := conn.ConnectGetLibVersion()
		return err
	}, h.drop)
	return ctx.Err() == nil
}

func unreachable(cause error) *fault.Error {
	return fault.Hide(fault.Unavailable, "the hypervisor is not answering", cause)
}

func guestHung(cause error) error { return virt.HungError{Fault: unreachable(cause), OnGuest: true} }
