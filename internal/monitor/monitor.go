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

// checkTimeout is shorter than the usual timeout of a health probe.
const checkTimeout = 2 * time.Second

// Monitor knows whether one role can do its work.
type Monitor struct {
	role    string
	started atomic.Bool

	mu        sync.Mutex
	checks    map[string]func(context.Context) error
	refreshes []func(context.Context) error
}

type key struct{}

// With returns a context that has a new monitor.
func With(ctx context.Context, role string) context.Context {
	return context.WithValue(ctx, key{}, &Monitor{role: role, checks: map[string]func(context.Context) error{}})
}

// Of returns the context's monitor. If there is none, it returns a throwaway one, so callers need no nil
// check.
func Of(ctx context.Context) *Monitor {
	if m, ok := ctx.Value(key{}).(*Monitor); ok {
		return m
	}
	return Of(With(ctx, ""))
}

// Started marks the end of start-up. A role is not ready before that.
func (m *Monitor) Started() { m.started.Store(true) }

// AddCheck makes the role ready only while check succeeds.
func (m *Monitor) AddCheck(name string, check func(context.Context) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checks[name] = check
}

// SetStatus is Need for a dependency that the role checks by itself. The role is not ready while the last err that
// it noted is not nil.
func (m *Monitor) SetStatus(name string, err error) {
	m.AddCheck(name, func(context.Context) error { return err })
}

// OnScrape registers a function that updates some metrics just before each scrape.
func (m *Monitor) OnScrape(refresh func(context.Context) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refreshes = append(m.refreshes, refresh)
}

// failingChecks returns the names of the readiness checks that fail. It leaves out the causes, because the
// endpoints need no authentication. The log has them.
func (m *Monitor) failingChecks(ctx context.Context) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	m.mu.Lock()
	checks := maps.Clone(m.checks)
	m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		if checks[name](ctx) != nil {
			names = append(names, name)
		}
	}
	if len(names) == 0 && !m.started.Load() {
		names = []string{"start-up"}
	}
	return names
}

// Healthz answers 200 for as long as the process runs.
func (*Monitor) Healthz(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }

// Readyz answers 200 if the role is ready, and otherwise 503 with what it is waiting for.
func (m *Monitor) Readyz(w http.ResponseWriter, r *http.Request) {
	if failing := m.failingChecks(r.Context()); len(failing) > 0 {
		w.Header().Set("Retry-After", "2")
		http.Error(w, "waiting for: "+strings.Join(failing, ", "), http.StatusServiceUnavailable)
		return
	}
	m.Healthz(w, r)
}

// Metrics answers in Prometheus's format.
func (m *Monitor) Metrics(w http.ResponseWriter, r *http.Request) {
	ready := len(m.failingChecks(r.Context())) == 0
	m.mu.Lock()
	refreshes := m.refreshes
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(r.Context(), checkTimeout)
	defer cancel()
	for _, refresh := range refreshes {
		ready = refresh(ctx) == nil && ready
	}
	metrics.Ready.WithLabelValues(m.role).Set(map[bool]float64{true: 1}[ready])
	promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
}

// Listen serves /healthz, /readyz and /metrics until stop is called. It does nothing if address is "".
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
