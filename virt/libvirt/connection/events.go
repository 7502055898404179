package connection

import (
	"cmp"
	"context"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
)

// subscribe keeps one session open for the domains' lifecycle events. A lost session means that libvirtd has
// restarted and may have been upgraded, so onConnect is called for each new one.
func (c *Client) subscribe(ctx context.Context) error {
	select {
	case c.subscribing <- struct{}{}:
		defer func() { <-c.subscribing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	c.mu.Lock()
	earlier := c.events
	c.mu.Unlock()
	if earlier != nil && earlier.IsConnected() {
		return nil
	} else if earlier != nil {
		c.drop(earlier)
	}
	s, err := c.getSession(ctx)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, s.interrupt)()
	events, err := s.LifecycleEvents(context.Background())
	if err != nil {
		c.drop(s)
		return err
	}
	go func() {
		for event := range events {
			c.handleEvent(event)
		}
	}()
	c.onConnect()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events = s
	return nil
}

func (c *Client) handleEvent(event lv.DomainEventLifecycleMsg) {
	c.eventsMu.Lock()
	defer c.eventsMu.Unlock()
	id := uuid.UUID(event.Dom.UUID).String()
	switch lv.DomainEventType(event.Event) {
	case lv.DomainEventShutdown:
		c.poweredOff[id] = cmp.Or(c.poweredOff[id], time.Now())
	case lv.DomainEventStarted, lv.DomainEventUndefined:
		delete(c.poweredOff, id)
	case lv.DomainEventSuspended:
		c.paused[id] = cmp.Or(c.paused[id], time.Now())
	case lv.DomainEventResumed, lv.DomainEventStopped:
		delete(c.paused, id)
	}
	close(c.changed)
	c.changed = make(chan struct{})
}

// PoweredOffAt is zero unless the guest has turned itself off since it was last started.
func (c *Client) PoweredOffAt(id string) time.Time {
	c.eventsMu.Lock()
	defer c.eventsMu.Unlock()
	return c.poweredOff[id]
}

// ForgetPowerOff clears PoweredOffAt. Call it before a start, because the start's event may be lost with its
// connection.
func (c *Client) ForgetPowerOff(id string) {
	c.eventsMu.Lock()
	defer c.eventsMu.Unlock()
	delete(c.poweredOff, id)
}

// NextChange returns a channel that is closed when any domain next starts or stops.
func (c *Client) NextChange() <-chan struct{} {
	c.eventsMu.Lock()
	defer c.eventsMu.Unlock()
	return c.changed
}

// PausedAt is when the guest was paused. It is zero if the guest is not paused, or if the event was missed.
func (c *Client) PausedAt(id string) time.Time {
	c.eventsMu.Lock()
	defer c.eventsMu.Unlock()
	return c.paused[id]
}
