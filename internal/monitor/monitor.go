// Package monitor serves a role's /healthz, /readyz and /metrics. A role finds its monitor in its context.
package monitor

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ferry/ferry/internal/metrics"
)

// patience is less than a prober's usual timeout.
const patience = 2 * time.Second

// Monitor knows whether one role can do its work.
type Monitor struct {
	role    string
	started atomic.Bool

	mu        sync.Mutex
	needs     map[string]func(context.Context) error
	refreshes []func(context.Context) error
}

type key struct{}

// With returns a context that has a new monitor.
func With(ctx context.Context, role string) context.Context {
	return context.WithValue(ctx, key{}, &Monitor{role: role, needs: map[string]func(context.Context) error{}})
}

// Of returns the context's monitor, or one that nobody asks.
func Of(ctx context.Context) *Monitor {
	if m, ok := ctx.Value(key{}).(*Monitor); ok {
		return m
	}
	return Of(With(ctx, ""))
}

// Started ends the start-up, during which a role is not ready.
func (m *Monitor) Started() { m.started.Store(true) }

// Need makes the role ready only while check succeeds.
func (m *Monitor) Need(name string, check func(context.Context) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.needs[name] = check
}

// Note is Need for something whose state the role learns by itself.
func (m *Monitor) Note(name string, err error) {
	m.Need(name, func(context.Context) error { return err })
}

// OnScrape has refresh set some metrics just before they are read.
func (m *Monitor) OnScrape(refresh func(context.Context) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refreshes = append(m.refreshes, refresh)
}

// lacking gives only names, since anybody may ask; the log has the causes.
func (m *Monitor) lacking(ctx context.Context) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	m.mu.Lock()
	needs := maps.Clone(m.needs)
	m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(needs)) {
		if needs[name](ctx) != nil {
			names = append(names, name)
		}
	}
	if len(names) == 0 && !m.started.Load() {
		names = []string{"start-up"}
	}
	return names
}

// Healthz answers for as long as the process does.
func (*Monitor) Healthz(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }

// Readyz answers 503 with what the role is waiting for, if anything.
func (m *Monitor) Readyz(w http.ResponseWriter, r *http.Request) {
	if lacking := m.lacking(r.Context()); len(lacking) > 0 {
		w.Header().Set("Retry-After", "2")
		http.Error(w, "waiting for: "+strings.Join(lacking, ", "), http.StatusServiceUnavailable)
		return
	}
	m.Healthz(w, r)
}

// Metrics answers in Prometheus's format.
func (m *Monitor) Metrics(w http.ResponseWriter, r *http.Request) {
	ready := len(m.lacking(r.Context())) == 0
	m.mu.Lock()
	refreshes := m.refreshes
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	for _, refresh := range refreshes {
		ready = refresh(ctx) == nil && ready
	}
	metrics.Ready.WithLabelValues(m.role).Set(map[bool]float64{true: 1}[ready])
	promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
}

// Listen serves all three at address, if that is not "", until stop is called.
func (m *Monitor) Listen(ctx context.Context, address string) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("monitor.%s: %w", m.role, err)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", m.Healthz)
	routes.HandleFunc("GET /readyz", m.Readyz)
	routes.HandleFunc("GET /metrics", m.Metrics)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }()
	return func() { _, _ = server.Close(), listener.Close() }, nil
}
