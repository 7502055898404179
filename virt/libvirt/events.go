package libvirt

import (
	"cmp"
	"context"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
)

// subscribe keeps one session for the domains' starts and stops. Its loss means that libvirtd has
// restarted, perhaps upgraded, so the host is probed afresh.
func (h *hypervisor) subscribe(ctx context.Context) error {
	select {
	case h.subscribing <- struct{}{}:
		defer func() { <-h.subscribing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	h.mu.Lock()
	earlier := h.events
	h.mu.Unlock()
	if earlier != nil && earlier.IsConnected() {
		return nil
	} else if earlier != nil {
		h.drop(earlier)
	}
	s, err := h.getSession(ctx)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, s.interrupt)()
	events, err := s.LifecycleEvents(context.Background())
	if err != nil {
		h.drop(s)
		return err
	}
	go func() {
		for event := range events {
			h.note(event)
		}
	}()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events, h.host = s, nil
	return nil
}

func (h *hypervisor) note(event lv.DomainEventLifecycleMsg) {
	h.eventsMu.Lock()
	defer h.eventsMu.Unlock()
	switch id := uuid.UUID(event.Dom.UUID).String(); lv.DomainEventType(event.Event) {
	case lv.DomainEventShutdown:
		h.poweredOff[id] = cmp.Or(h.poweredOff[id], time.Now())
	case lv.DomainEventStarted, lv.DomainEventUndefined:
		delete(h.poweredOff, id)
	}
	close(h.changed)
	h.changed = make(chan struct{})
}

// poweredOffAt is zero unless the guest has turned itself off since it was last started.
func (h *hypervisor) poweredOffAt(id string) time.Time {
	h.eventsMu.Lock()
	defer h.eventsMu.Unlock()
	return h.poweredOff[id]
}

// forgetPowerOff does not rely on the event of a start, which may be lost with its connection.
func (h *hypervisor) forgetPowerOff(id string) {
	h.eventsMu.Lock()
	defer h.eventsMu.Unlock()
	delete(h.poweredOff, id)
}

func (h *hypervisor) nextChange() <-chan struct{} {
	h.eventsMu.Lock()
	defer h.eventsMu.Unlock()
	return h.changed
}
