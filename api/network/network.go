// Package network shows the flat networks, and the servers' ports on them, through a read-only subset of
// Neutron's v2 API. Horizon's first page fails if the service catalog lists no network service. Not for
// import by other programs.
package network

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
)

const (
	prefix = "/network"
	root   = "/v2.0"
)

type api struct {
	*neutron.API
	db       *db.DB
	networks networks.Catalog
}

// New returns the API.
func New(store *networks.Store, authority identity.Authority) rest.API {
	a := &api{&neutron.API{Store: store, Authority: authority}, store.DB, networks.New(store.Settings)}
	return rest.API{Prefix: prefix, ErrorBodyFor: neutron.ErrorBody, AuditBodies: true, Routes: slices.Concat(
		[]rest.Route{
			rest.Get("", rest.Public, listVersions),
			// Clients ask for these even if no extension announces them. Ferry has none of them, so they are empty.
			rest.Get(root+"/extensions", rest.Reader, listEmpty("extensions")),
			rest.Get(root+"/security-groups", rest.Reader, listEmpty("security_groups")),
			rest.Get(root+"/floatingips", rest.Reader, listEmpty("floatingips")),
			rest.Get(root+"/routers", rest.Reader, listEmpty("routers")),
			rest.Get(root+"/quotas/{project}{rest:(?:/.*)?}", rest.Reader, noQuotas),
		},
		collection("network", a.findNetworks), collection("subnet", a.findSubnets), collection("port", a.findPorts),
	)}
}

func listVersions(r *rest.Request) (rest.Reply, error) {
	type version struct {
		ID     string      `json:"id"`
		Status string      `json:"status"`
		Links  []rest.Link `json:"links"`
	}
	return rest.OK("versions", []version{
		{"v2.0", "CURRENT", []rest.Link{{Rel: "self", Href: r.Origin + prefix + root + "/"}}},
	}), nil
}

func listEmpty(key string) rest.Handler {
	return func(*rest.Request) (rest.Reply, error) { return rest.OK(key, [0]struct{}{}), nil }
}

func noQuotas(*rest.Request) (rest.Reply, error) { return rest.OK("quota", struct{}{}), nil }

// collection makes the routes that list and show one kind of resource.
func collection[View any](kind string, find func(*rest.Request) ([]View, error)) []rest.Route {
	list := func(r *rest.Request) ([]View, error) {
		allowed := slices.AppendSeq([]string{"fields"}, maps.Keys(keysOf(*new(View))))
		if err := r.OnlyQuery(allowed...); err != nil {
			return nil, err
		}
		if err := r.WaitAsHeavy(); err != nil {
			return nil, err
		}
		all, err := find(r)
		return slices.DeleteFunc(append([]View{}, all...), func(view View) bool { return !matches(r, view) }), err
	}
	return []rest.Route{
		rest.Get(root+"/"+kind+"s", rest.Reader, func(r *rest.Request) (rest.Reply, error) {
			found, err := list(r)
			return rest.OK(kind+"s", found), err
		}),
		rest.Get(root+"/"+kind+"s/{id}", rest.Reader, func(r *rest.Request) (rest.Reply, error) {
			r.Query.Set("id", r.Var("id"))
			found, err := list(r)
			if err != nil {
				return rest.Reply{}, err
			} else if len(found) == 0 {
				return rest.Reply{}, fault.New(fault.NotFound, "The %s %s could not be found.", kind, r.Var("id"))
			}
			return rest.OK(kind, found[0]), nil
		}),
	}
}

func keysOf[View any](view View) (keys map[string]json.RawMessage) {
	encoded, _ := json.Marshal(view)
	_ = json.Unmarshal(encoded, &keys)
	return keys
}

// matches reports whether a view passes the query's filters. Each query key that the view has is a filter,
// which passes if any of its values matches.
func matches[View any](r *rest.Request, view View) bool {
	for key, value := range keysOf(view) {
		wanted := r.Query[key]
		if wanted != nil && !slices.ContainsFunc(wanted, func(w string) bool { return valueMatches(value, w) }) {
			return false
		}
	}
	return true
}

// valueMatches compares a JSON value with a filter. A list matches if any item does. An object is matched by
// KEY=VALUE, as in fixed_ips=ip_address=10.0.0.5.
func valueMatches(value json.RawMessage, wanted string) bool {
	var text string
	var list []json.RawMessage
	var object map[string]json.RawMessage
	switch {
	case json.Unmarshal(value, &text) == nil:
		return text == wanted
	case json.Unmarshal(value, &list) == nil:
		return slices.ContainsFunc(list, func(item json.RawMessage) bool { return valueMatches(item, wanted) })
	case json.Unmarshal(value, &object) == nil:
		key, inner, _ := strings.Cut(wanted, "=")
		return object[key] != nil && valueMatches(object[key], inner)
	}
	return strings.EqualFold(string(value), wanted)
}

// derivedID gives a subnet an id that never changes, though it is not stored.
func derivedID(from string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("urn:ferry:"+from)).String()
}
