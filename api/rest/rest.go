// Package rest is what the HTTP APIs share: routes that cannot be left unguarded, request decoding,
// and one mapping from faults to statuses. Not for import by other programs.
package rest

import (
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/gorilla/mux"

	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/demand"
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

var roleFor = map[Access]string{
	Admin: cloud.RoleAdmin, Fleet: cloud.RoleFleet, Member: cloud.RoleMember, Reader: cloud.RoleReader,
}

// Request is a request that has passed its route's guard.
type Request struct {
	*http.Request
	Writer http.ResponseWriter
	Caller cloud.Caller
	// Origin is the scheme, host and port that links must use.
	Origin string
	Query  url.Values
	// Version is the microversion's minor number, in an API that has those.
	Version int

	server  *Server
	body    json.RawMessage
	bodyErr error
	entry   accountdb.AuditEntry
	subject string
	usage   usage
}

// Token is what the caller authenticated with.
func (r *Request) Token() string { return r.Header.Get("X-Auth-Token") }

// Authenticate sets the request's caller from its token.
func (r *Request) Authenticate() (err error) {
	r.Caller, err = r.server.Identify(r.Context(), r.Token())
	return err
}

// Listing refuses a query parameter that the list would not honour, and then waits as WaitAsHeavy does.
func (r *Request) Listing(list demand.List) error {
	if err := list.Check(r.Query, r.Version); err != nil {
		return err
	}
	return r.WaitAsHeavy()
}

// Var returns a variable from the route's path.
func (r *Request) Var(name string) string { return mux.Vars(r.Request)[name] }

// Require refuses a caller with less than the given access.
func (r *Request) Require(access Access) error {
	if role, needed := roleFor[access]; needed && !r.Caller.Has(role) {
		return fault.New(fault.Forbidden, "Policy doesn't allow this request: it needs the %s role in the token's project.",
			role)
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
	// OnlyReads picks out the requests that change nothing although they are not GETs. They are not audited.
	OnlyReads func(*Request) bool
}

// ReadOnly returns the route with all of its requests marked as changing nothing.
func (r Route) ReadOnly() Route {
	r.OnlyReads = func(*Request) bool { return true }
	return r
}

func (r Route) changes(request *Request) bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && (r.OnlyReads == nil || !r.OnlyReads(request))
}

// RouteFunc makes the routes of one method.
type RouteFunc func(path string, access Access, h Handler) Route

// On returns the maker for a method.
func On(method string) RouteFunc {
	return func(path string, access Access, h Handler) Route {
		return Route{Method: method, Path: path, Access: access, Handler: h}
	}
}

// The makers for the usual methods.
var (
	Get    = On(http.MethodGet)
	Head   = On(http.MethodHead)
	Post   = On(http.MethodPost)
	Put    = On(http.MethodPut)
	Patch  = On(http.MethodPatch)
	Delete = On(http.MethodDelete)
)

// API is a set of routes with one style of errors.
type API struct {
	Prefix string
	Routes []Route
	// ErrorBody wraps an error's message; nil gives Keystone's form.
	ErrorBody func(status int, message string) any
	// ErrorBodyFor replaces ErrorBody in an API whose errors say more than that.
	ErrorBodyFor func(status int, message string, err error) any
	// AuditBodies puts request bodies in the audit log, with the values that look like secrets masked.
	AuditBodies bool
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

// OrEmpty is the value of an optional field, or "".
func OrEmpty[T ~string](given *T) string {
	if given == nil {
		return ""
	}
	return string(*given)
}
