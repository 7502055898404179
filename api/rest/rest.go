// Package rest is what the HTTP APIs share: routes that cannot be left unguarded, request decoding,
// and one mapping from faults to statuses. Not for import by other programs.
package rest

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/gorilla/mux"

	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Access is who may use a route. The zero value is the strictest.
type Access int

// The levels of access.
const (
	Admin Access = iota
	Fleet
	Member
	Reader
	AnyToken
	Public
)

var roleFor = map[Access]string{Admin: cloud.RoleAdmin, Fleet: cloud.RoleFleet, Member: cloud.RoleMember, Reader: cloud.RoleReader}

// Request is a request that has passed its route's guard.
type Request struct {
	*http.Request
	Writer http.ResponseWriter
	Caller cloud.Caller
	// Origin is the scheme, host and port that links must use.
	Origin string
	Query  url.Values
}

// Var is a variable of the route's path.
func (r *Request) Var(name string) string { return mux.Vars(r.Request)[name] }

// Require refuses a caller with less than the given access.
func (r *Request) Require(access Access) error {
	if role, needed := roleFor[access]; needed && !r.Caller.Has(role) {
		return fault.New(fault.Forbidden, "Policy doesn't allow this request: it needs the %s role in the token's project.", role)
	}
	return nil
}

// Reply is a response. The zero value means that the handler has written its own.
type Reply struct {
	Status int
	// Body is sent as JSON, unless it is nil.
	Body any
}

// OK is a 200 whose body holds value under key.
func OK[T any](key string, value T) Reply { return Reply{http.StatusOK, map[string]T{key: value}} }

// Empty is a reply with no body.
func Empty(status int) Reply { return Reply{Status: status} }

// WithStatus replaces the reply's status.
func (r Reply) WithStatus(status int) Reply { return Reply{status, r.Body} }

// Handler serves a route. If it returns an error, its reply is ignored.
type Handler func(*Request) (Reply, error)

// Route is a method and a path under an API's prefix.
type Route struct {
	Method, Path string
	Access       Access
	Handler      Handler
}

// Get makes a route.
func Get(path string, access Access, h Handler) Route { return Route{http.MethodGet, path, access, h} }

// Post makes a route.
func Post(path string, access Access, h Handler) Route {
	return Route{http.MethodPost, path, access, h}
}

// Put makes a route.
func Put(path string, access Access, h Handler) Route { return Route{http.MethodPut, path, access, h} }

// Delete makes a route.
func Delete(path string, access Access, h Handler) Route {
	return Route{http.MethodDelete, path, access, h}
}

// API is a set of routes with one style of errors.
type API struct {
	Prefix string
	Routes []Route
	// ErrorBody wraps an error's message; nil gives Keystone's form.
	ErrorBody func(status int, message string) any
}

// Server turns APIs into HTTP handlers.
type Server struct {
	Validate func(ctx context.Context, token string) (identity.Session, error)
	// PublicURL, when set, replaces the origin that the client used.
	PublicURL string
	Log       *slog.Logger
}

// Mount adds an API to router, along with answers for the paths and methods that it lacks.
func (s *Server) Mount(router *mux.Router, api API) {
	routes := mux.NewRouter().SkipClean(true)
	for _, route := range api.Routes {
		routes.Handle(cmp.Or(api.Prefix+route.Path, "/"), s.handler(api, route)).Methods(route.Method)
	}
	refuse := func(kind fault.Kind) http.Handler {
		return s.handler(api, Route{Access: Public, Handler: func(r *Request) (Reply, error) {
			return Reply{}, fault.New(kind, "Ferry has no route %s %s.", r.Method, r.URL.Path)
		}})
	}
	routes.NotFoundHandler, routes.MethodNotAllowedHandler = refuse(fault.NotFound), refuse(fault.NotAllowed)
	router.PathPrefix(api.Prefix).Handler(routes)
}

func (s *Server) handler(api API, route Route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, raw *http.Request) {
		r := &Request{Request: raw, Writer: w, Origin: cmp.Or(strings.TrimSuffix(s.PublicURL, "/"), "http://"+raw.Host)}
		reply, err := s.serve(r, route)
		if err != nil {
			reply = s.failure(r, api, err)
		}
		if reply.Status == 0 {
			return
		}
		s.Log.DebugContext(r.Context(), "answered", "method", r.Method, "path", r.URL.Path, "status", reply.Status)
		if reply.Body == nil {
			w.WriteHeader(reply.Status)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(reply.Status)
		_ = json.NewEncoder(w).Encode(reply.Body) // fails only if the client has gone
	})
}

func (s *Server) serve(r *Request, route Route) (Reply, error) {
	if route.Access != Public {
		if err := s.Authenticate(r); err != nil {
			return Reply{}, err
		}
	}
	if err := cmp.Or(r.Require(route.Access), r.parseURL()); err != nil {
		return Reply{}, err
	}
	return route.Handler(r)
}

// Authenticate sets the request's caller from its token.
func (s *Server) Authenticate(r *Request) error {
	session, err := s.Validate(r.Context(), r.Header.Get("X-Auth-Token"))
	r.Caller = session.Caller()
	return err
}

// Map applies fn to each item. Its result is never nil, so it renders as a list.
func Map[In, Out any](items []In, fn func(*In) Out) []Out {
	mapped := make([]Out, len(items))
	for i := range items {
		mapped[i] = fn(&items[i])
	}
	return mapped
}

// Link is a link in OpenStack's form.
type Link struct {
	Rel  string `json:"rel"`
	Href string `json:"href"`
}
