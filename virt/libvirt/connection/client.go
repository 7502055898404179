// Package connection makes calls to libvirtd so that none hangs for ever, and none overtakes an earlier
// change to the same domain. Not for import by other programs.
package connection

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
)

const (
	// maxDomainCalls leaves some of libvirtd's 20 workers for the heartbeat, however slow the guests are.
	maxDomainCalls  = 12
	maxIdleSessions = 4
)

// Client makes calls to one libvirtd, each within a time limit. It connects on first use, and again whenever
// libvirtd has restarted.
type Client struct {
	uri     *url.URL
	timeout time.Duration
	// onConnect is called whenever the session for events has been opened anew.
	onConnect func()
	// domainCalls holds a token for each call on a domain that is under way.
	domainCalls chan struct{}
	// subscribing is a lock that is held while the session for events is being opened.
	subscribing chan struct{}

	mu sync.Mutex
	// sessions holds every open session, and idle holds those that carry no call.
	sessions map[*session]bool
	idle     []*session
	events   *session
	// unfinished has a channel for each domain with an abandoned change. The channel is closed once libvirtd
	// has finished that change.
	unfinished map[string]chan struct{}

	eventsMu sync.Mutex
	// changed is closed, and replaced, whenever any domain starts or stops.
	changed chan struct{}
	// poweredOff holds the time at which each guest powered itself off. libvirt reports it as running until it
	// has cleaned up after it.
	poweredOff map[string]time.Time
	// paused holds the time at which each paused guest was paused.
	paused map[string]time.Time
}

// New returns a client. It calls onConnect after each new connection for events, since libvirtd may have been
// restarted and upgraded.
func New(cfg config.Libvirt, onConnect func()) (*Client, error) {
	uri, err := url.Parse(cfg.ConnectionURI)
	if err != nil {
		return nil, fmt.Errorf("libvirt.connection_uri: %w", err)
	}
	return &Client{
		uri: uri, timeout: cfg.Timeout.Duration, onConnect: onConnect,
		domainCalls: make(chan struct{}, maxDomainCalls), subscribing: make(chan struct{}, 1),
		sessions: map[*session]bool{}, unfinished: map[string]chan struct{}{},
		changed: make(chan struct{}), poweredOff: map[string]time.Time{}, paused: map[string]time.Time{},
	}, nil
}

// IsFull reports whether a further call on a domain would have to wait for another to end.
func (c *Client) IsFull() bool { return len(c.domainCalls) == maxDomainCalls }

// getSession returns an idle session or a new one. The caller must pass it to putSession or drop.
func (c *Client) getSession(ctx context.Context) (*session, error) {
	for s := c.getIdleSession(); s != nil; s = c.getIdleSession() {
		if s.IsConnected() {
			return s, nil
		}
		c.drop(s)
	}
	s, err := dial(ctx, c.uri)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sessions[s] = true
	return s, nil
}

func (c *Client) getIdleSession() (s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := len(c.idle) - 1; last >= 0 {
		s, c.idle = c.idle[last], c.idle[:last]
	}
	return s
}

func (c *Client) putSession(s *session) {
	c.mu.Lock()
	wanted := len(c.idle) < maxIdleSessions
	if wanted {
		c.idle = append(c.idle, s)
	}
	c.mu.Unlock()
	if !wanted {
		c.drop(s)
	}
}

func (c *Client) drop(s *session) {
	c.mu.Lock()
	delete(c.sessions, s)
	c.mu.Unlock()
	s.close()
}

// Close closes every session.
func (c *Client) Close() error {
	c.mu.Lock()
	open := c.sessions
	c.sessions, c.idle, c.events = map[*session]bool{}, nil, nil
	c.mu.Unlock()
	for s := range open {
		s.close()
	}
	return nil
}

// DomainOf returns the handle of a server's domain. libvirt looks only at the UUID, so the handle also works
// for an adopted domain, which has another name.
func DomainOf(id string) (lv.Domain, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return lv.Domain{}, fmt.Errorf("server id %q: %w", id, err)
	}
	return lv.Domain{Name: vm.DomainName(id), UUID: lv.UUID(parsed)}, nil
}
