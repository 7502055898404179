// Package api serves Ferry's HTTP APIs on one port. It only decodes requests and renders replies; the rules
// live in the catalog packages and the conductor. Not for import by other programs.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/mux"

	computeapi "github.com/ferry/ferry/api/compute"
	ferryapi "github.com/ferry/ferry/api/ferry"
	fleetapi "github.com/ferry/ferry/api/fleet"
	identityapi "github.com/ferry/ferry/api/identity"
	imageapi "github.com/ferry/ferry/api/image"
	networkapi "github.com/ferry/ferry/api/network"
	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	volumeapi "github.com/ferry/ferry/api/volume"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/rpc"
)

// drainTimeout is how long requests under way may take once the API is told to stop.
const drainTimeout = 3 * time.Second

// Run serves until ctx ends.
func Run(ctx context.Context, cfg config.Config, database *db.DB, node *rpc.Node, log *slog.Logger) error {
	handler, err := NewHandler(ctx, cfg, database, node, log)
	if err != nil {
		return err
	}
	store, err := images.Open(database, cfg.Images.Path, int64(cfg.Images.SizeCap))
	if err != nil {
		return err
	}
	collectCtx, stop := context.WithCancel(ctx)
	var collector sync.WaitGroup
	defer collector.Wait()
	defer stop()
	collector.Go(func() { panics.Restart(collectCtx, log, func() { store.RunCollector(collectCtx, log) }) })
	listener, err := listen(ctx, cfg.API)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: 128 << 10, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	monitor.Of(ctx).Started()
	log.Info("the API is ready", "listen", listener.Addr(), "tls", cfg.API.CertFile != "")
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drainCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if err := server.Shutdown(drainCtx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}

func listen(ctx context.Context, cfg config.API) (net.Listener, error) {
	if cfg.CertFile == "" {
		return new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	}
	pair := &certs.Pair{CertFile: cfg.CertFile, KeyFile: cfg.KeyFile}
	settings, err := pair.Server()
	if err != nil {
		return nil, fmt.Errorf("api.certfile: %w", err)
	}
	monitor.Of(ctx).OnScrape(func(context.Context) error {
		current, err := pair.Current()
		if err == nil {
			metrics.CertificateExpiry.WithLabelValues(cfg.CertFile).Set(float64(current.Leaf.NotAfter.Unix()))
		}
		return err
	})
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		return nil, err
	}
	return tls.NewListener(listener, settings), nil
}

// Assemble returns the APIs that the settings enable, in the order in which they are matched, and the
// authority that validates their tokens.
func Assemble(
	ctx context.Context, cfg config.Config, database *db.DB, node *rpc.Node,
) (apis []rest.API, authority identity.Authority, err error) {
	if cfg.Keystone.AuthURL == "" {
		directory := identity.New(database, cfg.API)
		authority, apis = directory, append(apis, identityapi.New(directory, cfg.API.Region, cfg.Glance.Endpoint))
	} else if authority, err = identity.NewKeystone(cfg.Keystone); err != nil {
		return nil, nil, err
	}
	store, err := images.Open(database, cfg.Images.Path, int64(cfg.Images.SizeCap))
	var source images.Source = store
	if err == nil && cfg.Glance.Endpoint != "" {
		source, err = images.NewGlance(ctx, cfg.Glance, store)
	}
	return append(apis,
		computeapi.New(cfg, computeapi.Backends{DB: database, Node: node, Authority: authority, Images: source}),
		imageapi.New(database, store, authority, cfg.Glance.Endpoint != ""),
		volumeapi.New(database, node, authority, source, cfg.Scheduler.DefaultZone),
		networkapi.New(neutron.NewStore(database, node, cfg.Network), authority),
		fleetapi.New(cfg, database, node),
		ferryapi.NewCapacity(database, cfg.Scheduler),
		ferryapi.New(database, node, authority, source, cfg.Scheduler.DefaultZone),
	), authority, err
}

// NewHandler returns the handler of all the APIs and the dashboard. Its streams and its image transfers end
// with ctx.
func NewHandler(
	ctx context.Context, cfg config.Config, database *db.DB, node *rpc.Node, log *slog.Logger,
) (http.Handler, error) {
	apis, authority, err := Assemble(ctx, cfg, database, node)
	if err != nil {
		return nil, err
	}
	if err := networks.AddFlat(ctx, database, cfg.Network); err != nil {
		return nil, fmt.Errorf("store network.flat: %w", err)
	}
	// This call is made for its side effect, which is to set the database's disk reserve aside.
	_ = database.RequireFreeSpace()
	server := &rest.Server{
		Identify:         authority.Identify,
		LoginURL:         authority.URL(),
		PublicURL:        cfg.API.PublicURL,
		Auditor:          rest.NewAuditor(database),
		Stopping:         ctx.Done(),
		MaxRequests:      cfg.API.MaxRequests,
		RequireFreeSpace: database.RequireFreeSpace,
		Log:              log,
		QueueTimeout:     4 * cfg.Bus.ResponseTimeout.Duration,
	}
	router, health := mux.NewRouter().SkipClean(true), monitor.Of(ctx)
	router.HandleFunc("/healthz", health.Healthz).Methods(http.MethodGet, http.MethodHead)
	router.HandleFunc("/readyz", health.Readyz).Methods(http.MethodGet, http.MethodHead)
	handler := withRequestID(router)
	pages, err := newDashboard(ctx, cfg, handler, log)
	if err != nil {
		return nil, err
	}
	for _, api := range apis {
		server.Mount(router, api)
	}
	router.MatcherFunc(func(r *http.Request, _ *mux.RouteMatch) bool { return pages.Wants(r) }).Handler(pages)
	server.Mount(router,
		rest.API{Routes: []rest.Route{rest.Get("/metrics", rest.Admin, func(r *rest.Request) (rest.Reply, error) {
			health.Metrics(r.Writer, r.Request)
			return rest.Reply{}, nil
		})}})
	return handler, nil
}

func withRequestID(router http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Clear the write deadline that an earlier reply on this connection may have left behind.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
		id := requestid.New()
		w.Header().Set("X-OpenStack-Request-Id", id)
		w.Header().Set("X-Compute-Request-Id", id)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		// Clients ask for /v2.1/ as well as /v2.1, and some do not follow redirects.
		if r.URL.Path != "/" && !volumeapi.LacksID(r.URL.Path) {
			r.URL.Path = volumeapi.WithoutProject(computeapi.WithoutProject(strings.TrimSuffix(r.URL.Path, "/")))
		}
		router.ServeHTTP(w, r.WithContext(requestid.With(r.Context(), id)))
	})
}
