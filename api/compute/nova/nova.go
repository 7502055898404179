// Package nova holds what the Compute API's handlers share: microversions, Nova's formats for lists and
// links, and the services that the handlers call. Not for import by other programs.
package nova

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/aggregates"
	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	Prefix = "/compute"
	root   = "/v2.1"
)

// Base has the services that the handlers call.
type Base struct {
	DB           *db.DB
	Node         *rpc.Node
	Authority    identity.Authority
	Images       images.Source
	DefaultZone  string
	Flavors      *flavors.Catalog
	Aggregates   *aggregates.Catalog
	NetworkStore *networks.Store
	Fleet        *store.Store
}

type (
	Handler      func(*Request) (rest.Reply, error)
	AddRouteFunc func(method rest.RouteFunc, path string, access rest.Access, h Handler)
)

// DecodeAction reads a body whose one key names the action. Its value is often null.
func DecodeAction(r *Request) (name string, args json.RawMessage, err error) {
	body, err := rest.Decode[map[string]json.RawMessage](r.Request)
	if err != nil {
		return "", nil, err
	}
	if len(body) != 1 {
		return "", nil, fault.New(fault.Invalid, "Malformed request body: it must name exactly one action.")
	}
	name = slices.Collect(maps.Keys(body))[0]
	return name, body[name], nil
}

// NoSuchAction refuses an action, and names those that are known.
func NoSuchAction(name, known string) error {
	return fault.New(fault.Invalid, "There is no such action: %s. Ferry supports %s.", name, known)
}

// CallConductor sends a request to a conductor, and returns once the conductor has stored or refused it.
func CallConductor[Message any](a *Base, r *Request, method wire.Method[Message, wire.None], message Message) error {
	_, err := rpc.Call(r.Context(), a.Node, wire.ConductorQueue, method, message)
	return err
}

// CheckProject allows the caller's own project. Any other project needs the admin role, and must exist.
func (a *Base) CheckProject(r *Request, id string) error {
	if id == r.Caller.ProjectID {
		return nil
	}
	if err := r.Require(rest.Admin); err != nil {
		return err
	}
	return a.Authority.CheckProject(r.Context(), r.Token(), id)
}

// Required refuses an empty value.
func Required[T ~string](field string, value T) error {
	if value == "" {
		return rest.Invalid(field, "it is required, and must not be empty")
	}
	return nil
}

// IDOf returns the ID in a reference, which is either the ID itself or a URL that ends in it.
func IDOf(reference string) string {
	if strings.Contains(reference, "://") {
		return path.Base(reference)
	}
	return reference
}
