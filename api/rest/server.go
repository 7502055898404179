package rest

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/mux"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
)

// Server turns APIs into HTTP handlers.
type Server struct {
	// Identify validates a token and returns its caller.
	Identify func(ctx context.Context, token string) (cloud.Caller, error)
	// LoginURL is where users log in, if not here.
	LoginURL string
	// PublicURL, when set, replaces the origin that the client used.
	PublicURL string
	// Auditor is nil where there is no database.
	Auditor *Auditor
	// Stopping ends streams when it is closed.
	Stopping <-chan struct{}
	// MaxRequests is how many requests may be under way at once, not counting streams, uploads and downloads. 0
	// means no limit.
	MaxRequests int
	// QueueTimeout is how long a request may wait behind its user's earlier ones. A value below minQueueTimeout is
	// raised to that.
	QueueTimeout time.Duration
	Log          *slog.Logger

	// RequireFreeSpace, if set, refuses changes other than deletions while a disk is full.
	RequireFreeSpace func() error

	limits *limits
}

// Mount adds an API to router, along with answers for the paths and methods that it lacks.
func (s *Server) Mount(router *mux.Router, api API) {
	if s.limits == nil {
		s.limits = newLimits(s.MaxRequests)
	}
	routes := mux.NewRouter().SkipClean(true)
	for _, route := range api.Routes {
		routes.MatcherFunc(matchLazily(route.Method, cmp.Or(api.Prefix+route.Path, "/"), s.handler(api, route)))
	}
	refuse := func(kind fault.Kind) http.Handler {
		return s.handler(api, Get("", Public, func(r *Request) (Reply, error) {
			return Reply{}, fault.New(kind, "Ferry has no route %s %s.", r.Method, r.URL.Path)
		}))
	}
	routes.NotFoundHandler, routes.MethodNotAllowedHandler = refuse(fault.NotFound), refuse(fault.NotAllowed)
	router.PathPrefix(api.Prefix).Handler(routes)
}

func (s *Server) handler(api API, route Route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, raw *http.Request) {
		began := time.Now()
		r := &Request{Request: raw, Writer: w, Origin: s.origin(raw), server: s}
		defer r.releaseLimits()
		reply, change, err := s.serve(r, route)
		if err != nil {
			reply = s.failure(r, api, err)
		}
		if err := s.Auditor.end(r, api, change, cmp.Or(reply.Status, http.StatusOK), err); err != nil {
			s.Log.ErrorContext(r.Context(), "cannot write to the audit log",
				"method", r.Method, "path", r.URL.Path, "error", err)
		}
		if reply.Status == 0 {
			return
		}
		r.delayRefusal(reply.Status, began)
		metrics.HTTPSeconds.WithLabelValues(route.Method, strconv.Itoa(reply.Status)).Observe(time.Since(began).Seconds())
		s.Log.DebugContext(r.Context(), "answered", "method", r.Method, "path", r.URL.Path, "status", reply.Status)
		if reply.Body == nil {
			w.WriteHeader(reply.Status)
			return
		}
		if err != nil && raw.ContentLength != 0 {
			defer drainBody(w, raw)()
			r.releaseLimits()
		}
		s.write(r, reply)
	})
}

func (s *Server) origin(r *http.Request) string {
	if s.PublicURL != "" {
		return strings.TrimSuffix(s.PublicURL, "/")
	} else if r.TLS != nil {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// serve checks access and runs the route's handler. It also reports whether the request tried to change
// something.
func (s *Server) serve(r *Request, route Route) (_ Reply, change bool, err error) {
	if err := r.authorize(route); err != nil {
		return Reply{}, r.bodyErr != nil, err
	}
	if err := r.Require(route.Access); err != nil {
		return Reply{}, false, err
	}
	change, err = route.changes(r), r.parseURL()
	if err == nil && change && route.Access != Public {
		if err := s.beginChange(r); err != nil {
			return Reply{}, false, err
		}
	}
	if err != nil {
		return Reply{}, change, err
	}
	reply, err := route.Handler(r)
	return reply, change, err
}

// authorize waits in the request's queue, and authenticates the request unless its route is public.
func (r *Request) authorize(route Route) error {
	if route.Access != Public {
		if err := r.enqueue(r.cachedUser()); err != nil {
			return err
		}
		return r.authenticateAndRequeue()
	}
	// Read the body before joining the queue. A client that stalled while it sent the body would otherwise hold
	// up everybody else at its address.
	if route.Method == http.MethodPost {
		r.body, r.bodyErr = r.readJSON('{', "object", maxLoginBytes)
		if r.bodyErr != nil {
			return r.bodyErr
		}
	}
	return r.enqueue("")
}

func (s *Server) beginChange(r *Request) error {
	if err := r.limitChangeRate(); err != nil {
		return err
	}
	if s.RequireFreeSpace != nil {
		err := s.RequireFreeSpace()
		if err != nil && r.Method != http.MethodDelete {
			return err
		}
	}
	return s.Auditor.begin(r)
}
