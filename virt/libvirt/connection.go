// Package libvirt runs guests under QEMU through libvirtd. It speaks libvirt's RPC protocol in pure
// Go, which keeps Ferry one static binary. Not for import by other programs.
package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/qemuimg"
)

type hypervisor struct {
	uri *url.URL
	cfg config.Libvirt

	mu   sync.Mutex
	conn *lv.Libvirt
	host *probed

	eventsMu sync.Mutex
	// changed is closed, and replaced, whenever any domain starts or stops.
	changed chan struct{}
	// poweredOff holds when guests turned themselves off, which is before libvirt has cleaned up after them.
	poweredOff map[string]time.Time
}

// New returns the driver. It connects on first use, and again whenever libvirtd has restarted.
func New(cfg config.Libvirt) (virt.Driver, error) {
	uri, err := url.Parse(cfg.ConnectionURI)
	if err != nil {
		return virt.Driver{}, fmt.Errorf("libvirt.connection_uri: %w", err)
	}
	return virt.Driver{
		Hypervisor: &hypervisor{uri: uri, cfg: cfg, changed: make(chan struct{}), poweredOff: map[string]time.Time{}},
		Disks:      qemuimg.Tool{},
	}, nil
}

func (h *hypervisor) connect() (*lv.Libvirt, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.conn != nil && h.conn.IsConnected() {
		return h.conn, nil
	}
	conn, err := lv.ConnectToURI(h.uri)
	if err != nil {
		return nil, unreachable(err)
	}
	events, err := conn.LifecycleEvents(context.Background())
	if err != nil {
		return nil, unreachable(errors.Join(err, conn.Disconnect()))
	}
	go func() {
		for event := range events {
			h.note(event)
		}
	}()
	h.conn = conn
	return conn, nil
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

func (h *hypervisor) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.conn == nil || !h.conn.IsConnected() {
		return nil
	}
	return h.conn.Disconnect()
}

// call runs fn to its end even if ctx ends meanwhile: libvirtd would carry on regardless, and
// whoever undoes the call has to come after it.
func (h *hypervisor) call(ctx context.Context, fn func(*lv.Libvirt) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	conn, err := h.connect()
	if err != nil {
		return err
	}
	err = fn(conn)
	if _, answered := errors.AsType[lv.Error](err); err != nil && !answered {
		return unreachable(err)
	}
	return err
}

// onDomain is call for one server's domain.
func (h *hypervisor) onDomain(ctx context.Context, id string, fn func(*lv.Libvirt, lv.Domain) error) error {
	domain, err := domainOf(id)
	if err != nil {
		return err
	}
	return h.call(ctx, func(conn *lv.Libvirt) error { return fn(conn, domain) })
}

// domainOf names a domain by its UUID, which is all that libvirt goes by. An adopted one has another name.
func domainOf(id string) (lv.Domain, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return lv.Domain{}, fmt.Errorf("server id %q: %w", id, err)
	}
	return lv.Domain{Name: cloud.DomainName(id), UUID: lv.UUID(parsed)}, nil
}

func unreachable(cause error) error {
	return fault.Hide(fault.Unavailable, "the hypervisor is not answering", cause)
}
