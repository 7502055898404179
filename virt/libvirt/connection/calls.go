package connection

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
	SlowCall = 10
	// MemoryCall is for saving or loading all of a guest's memory.
	MemoryCall = 240
)

// cancelGrace is how long a call may go on after its context has ended, so that one which is nearly done is
// not cut off between two of its requests.
const cancelGrace = 2 * time.Second

// DomainCall makes one or more requests about one domain.
type DomainCall = func(*lv.Libvirt, lv.Domain) error

// Call makes requests about the host as a whole. It never queues behind those about single domains.
func (c *Client) Call(ctx context.Context, fn func(*lv.Libvirt) error) error {
	return c.withWatchdog(ctx, SlowCall, func(limit context.Context) error { return c.withSession(limit, fn, c.drop) })
}

// OnDomain makes requests about a domain that do no harm if libvirtd carries them out late.
func (c *Client) OnDomain(ctx context.Context, id string, fn DomainCall) error {
	return c.callInOrder(ctx, id, SlowCall, fn, c.drop)
}

// Change is OnDomain for requests that later ones must not overtake, such as a start.
func (c *Client) Change(ctx context.Context, id string, fn DomainCall) error {
	defer c.flushDefinitions()
	return c.ChangeWithin(ctx, id, SlowCall, fn)
}

// flushDefinitions syncs the directory of domain definitions, which libvirt does not do when it replaces or
// deletes one. Otherwise a power cut could bring back an old definition, whose top layer has since been
// snapshotted. An error is ignored, because the change itself has been made.
func (c *Client) flushDefinitions() {
	if c.uri.Path == "/system" && c.uri.Host == "" {
		_ = durable.Sync("/etc/libvirt/qemu")
	}
}

// ChangeWithin makes a change that may last the given multiple of libvirt.timeout. If the call is abandoned,
// the domain's later calls wait until libvirtd has finished it: libvirtd carries on regardless, and a call
// that undoes the change has to come after it.
func (c *Client) ChangeWithin(ctx context.Context, id string, timeouts time.Duration, fn DomainCall) error {
	return c.callInOrder(ctx, id, timeouts, fn, func(s *session) {
		ended := make(chan struct{})
		c.mu.Lock()
		defer c.mu.Unlock()
		c.unfinished[id] = ended
		go func() {
			defer close(ended)
			s.drain()
			c.drop(s)
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.unfinished[id] == ended {
				delete(c.unfinished, id)
			}
		}()
	})
}

// UnfinishedChange returns a channel that is closed when libvirtd finishes an abandoned change to the domain.
// It returns nil if there is no such change.
func (c *Client) UnfinishedChange(id string) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unfinished[id]
}

func (c *Client) callInOrder(
	ctx context.Context, id string, timeouts time.Duration, fn DomainCall, abandon func(*session),
) error {
	domain, err := DomainOf(id)
	if err != nil {
		return err
	}
	return c.withWatchdog(ctx, timeouts, func(limit context.Context) error {
		if earlier := c.UnfinishedChange(id); earlier != nil {
			select {
			case <-earlier:
			case <-limit.Done():
				return context.Cause(limit)
			}
		}
		select {
		case c.domainCalls <- struct{}{}:
			defer func() { <-c.domainCalls }()
		case <-limit.Done():
			return context.Cause(limit)
		}
		return c.withSession(limit, func(conn *lv.Libvirt) error { return fn(conn, domain) }, abandon)
	})
}

// withSession runs fn on a session of its own. If limit ends first, fn is interrupted and the session is
// passed to abandon.
func (c *Client) withSession(limit context.Context, fn func(*lv.Libvirt) error, abandon func(*session)) error {
	var s *session
	err := c.subscribe(limit)
	if err == nil {
		s, err = c.getSession(limit)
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
		c.putSession(s)
		return err
	}
	<-interrupted
	abandon(s)
	return context.Cause(limit)
}

// withWatchdog gives fn a context that ends when libvirtd hangs, when the call times out, or soon after ctx
// ends. Any error that is not libvirt's own answer becomes fault.Unavailable, since the call may have taken
// effect.
func (c *Client) withWatchdog(ctx context.Context, timeouts time.Duration, fn func(limit context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	timeout := c.timeout
	overdue := fmt.Errorf("libvirtd has not finished a call in %s: the guest's QEMU or its storage may hang",
		timeouts*timeout)
	bounded, release := context.WithTimeoutCause(context.WithoutCancel(ctx), timeouts*timeout, GuestHung(overdue))
	defer release()
	limit, giveUp := context.WithCancelCause(bounded)
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() {
		if backoff.Sleep(limit, cancelGrace) == nil {
			giveUp(fmt.Errorf("%w: %w", unreachable(errors.New("the call was given up")), ctx.Err()))
		}
	})()
	// A slow call is not a hung libvirtd, so a second session checks that trivial calls are still answered.
	defer time.AfterFunc(timeout/4, func() {
		for c.isResponsive(limit, timeout*3/4) {
			if backoff.Sleep(limit, timeout/4) != nil {
				return
			}
		}
		giveUp(virt.HungError{Fault: unreachable(fmt.Errorf("libvirtd has been silent for %s (libvirt.timeout)", timeout))})
	}).Stop()

	err := fn(limit)
	_, answered := errors.AsType[lv.Error](err)
	if err != nil && !answered && !fault.Is(err, fault.Unavailable) {
		return unreachable(err)
	}
	return err
}

// isResponsive returns false only if libvirtd leaves a trivial call unanswered. A libvirtd that has exited
// counts as responsive, because calls to it fail by themselves.
func (c *Client) isResponsive(ctx context.Context, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = c.withSession(ctx, func(conn *lv.Libvirt) error {
		_, err := conn.ConnectGetLibVersion()
		return err
	}, c.drop)
	return ctx.Err() == nil
}

func unreachable(cause error) *fault.Error {
	return fault.Hide(fault.Unavailable, "the hypervisor is not answering", cause)
}

// GuestHung marks the error of a call that hangs on a guest's QEMU or its storage.
func GuestHung(cause error) error { return virt.HungError{Fault: unreachable(cause), OnGuest: true} }
