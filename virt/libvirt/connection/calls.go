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

// cancelGrace lets a call whose context has ended finish if it is about to, so that it is not cut between two of its requests.
const cancelGrace = 2 * time.Second

// DomainCall is some requests about one domain.
type DomainCall = func(*lv.Libvirt, lv.Domain) error

// Call makes requests about the host as a whole. It never queues behind those about single domains.
func (c *Client) Call(ctx context.Context, fn func(*lv.Libvirt) error) error {
	return c.withWatchdog(ctx, SlowCall, func(limit context.Context) error { return c.use(limit, fn, c.drop) })
}

// OnDomain makes requests about a domain that do no harm if libvirtd carries them out late.
func (c *Client) OnDomain(ctx context.Context, id string, fn DomainCall) error {
	return c.callInOrder(ctx, id, SlowCall, fn, c.drop)
}

// Change is onDomain for requests that later ones must not overtake, such as a start.
func (c *Client) Change(ctx context.Context, id string, fn DomainCall) error {
	defer c.flushDefinitions()
	return c.ChangeWithin(ctx, id, SlowCall, fn)
}

// flushDefinitions does what libvirt leaves out when it replaces or deletes a definition's file. Without it a power cut
// could bring back one that names a frozen layer as the top. A failure is not the change's, which has been made.
func (c *Client) flushDefinitions() {
	if c.uri.Path == "/system" && c.uri.Host == "" {
		_ = durable.Sync("/etc/libvirt/qemu")
	}
}

// ChangeWithin holds back the domain's later calls if it is given up: libvirtd carries on regardless,
// and whoever undoes the change has to come after it.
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

// UnfinishedChange is nil unless a change to the domain was given up and may still be under way.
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
		return c.use(limit, func(conn *lv.Libvirt) error { return fn(conn, domain) }, abandon)
	})
}

// use runs fn on a session of its own. If limit ends first, fn is interrupted and abandon gets the session.
func (c *Client) use(limit context.Context, fn func(*lv.Libvirt) error, abandon func(*session)) error {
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

// withWatchdog gives fn a context that ends when libvirtd hangs, when the call has had its time, or soon after ctx.
// Any error but libvirt's own answer leaves the outcome unknown.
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
	defer time.AfterFunc(timeout/4, func() {
		for c.answers(limit, timeout*3/4) {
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

// answers is false only if libvirtd keeps a trivial call waiting. One that has exited ends its calls by itself.
func (c *Client) answers(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = c.use(ctx, func(conn *lv.Libvirt) error {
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
