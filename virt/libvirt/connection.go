// Package libvirt runs guests under QEMU through libvirtd. It speaks libvirt's RPC protocol in pure
// Go, which keeps Ferry one static binary. Not for import by other programs.
package libvirt

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"golang.org/x/sync/singleflight"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/qemuimg"
)

const (
	// maxDomainCalls leaves some of libvirtd's 20 workers for the heartbeat, however slow the guests are.
	maxDomainCalls  = 12
	maxIdleSessions = 4
)

type hypervisor struct {
	// tpmMu keeps the states of TPMs and the notes beside them in step.
	tpmMu sync.Mutex
	uri   *url.URL
	cfg   config.Libvirt
	// domainCalls holds a token for each call on a domain that is under way.
	domainCalls chan struct{}
	// subscribing is held while the session for events is opened.
	subscribing chan struct{}
	refreshing  singleflight.Group

	mu sync.Mutex
	// sessions holds all that are open, and idle those that carry no call.
	sessions map[*session]bool
	idle     []*session
	events   *session
	// unfinished maps a domain to a change that was given up, and is closed once libvirtd has ended that.
	unfinished map[string]chan struct{}
	host       *hostInfo
	// listed stands in for a domain that cannot be read just now.
	listed map[lv.UUID]listedGuest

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
	h := &hypervisor{
		uri: uri, cfg: cfg, domainCalls: make(chan struct{}, maxDomainCalls), subscribing: make(chan struct{}, 1),
		sessions: map[*session]bool{}, unfinished: map[string]chan struct{}{},
		changed: make(chan struct{}), poweredOff: map[string]time.Time{},
	}
	return virt.Driver{Hypervisor: h, Disks: qemuimg.Tool{}}, nil
}

// getSession returns an idle session or a new one. Each goes back by give or by drop.
func (h *hypervisor) getSession(ctx context.Context) (*session, error) {
	for s := h.getIdleSession(); s != nil; s = h.getIdleSession() {
		if s.IsConnected() {
			return s, nil
		}
		h.drop(s)
	}
	s, err := dial(ctx, h.uri)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sessions[s] = true
	return s, nil
}

func (h *hypervisor) getIdleSession() (s *session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if last := len(h.idle) - 1; last >= 0 {
		s, h.idle = h.idle[last], h.idle[:last]
	}
	return s
}

func (h *hypervisor) putSession(s *session) {
	h.mu.Lock()
	wanted := len(h.idle) < maxIdleSessions
	if wanted {
		h.idle = append(h.idle, s)
	}
	h.mu.Unlock()
	if !wanted {
		h.drop(s)
	}
}

func (h *hypervisor) drop(s *session) {
	h.mu.Lock()
	delete(h.sessions, s)
	h.mu.Unlock()
	s.close()
}

func (h *hypervisor) Close() error {
	h.mu.Lock()
	open := h.sessions
	h.sessions, h.idle, h.events = map[*session]bool{}, nil, nil
	h.mu.Unlock()
	for s := range open {
		s.close()
	}
	return nil
}

// domainOf names a domain by its UUID, which is all that libvirt goes by. An adopted one has another name.
func domainOf(id string) (lv.Domain, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return lv.Domain{}, fmt.Errorf("server id %q: %w", id, err)
	}
	return lv.Domain{Name: vm.DomainName(id), UUID: lv.UUID(parsed)}, nil
}
