// Package compute serves Nova's Compute API, microversions 2.1 to 2.93. Each resource has a file in one of
// the subpackages, which holds all of its differences between versions. Not for import by other programs.
package compute

import (
	"regexp"

	"github.com/ferry/ferry/api/compute/catalogapi"
	"github.com/ferry/ferry/api/compute/hostapi"
	"github.com/ferry/ferry/api/compute/networkapi"
	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/compute/projectapi"
	"github.com/ferry/ferry/api/compute/serverapi"
	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/aggregates"
	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/rpc"
)

// Backends are the services that the API calls.
type Backends struct {
	DB        *db.DB
	Node      *rpc.Node
	Authority identity.Authority
	Images    images.Source
}

// New returns the API. It serves /v2 as well, which is /v2.1 with no microversions.
func New(cfg config.Config, b Backends) rest.API {
	zone := cfg.Scheduler.DefaultZone
	a := &nova.Base{
		DB:           b.DB,
		Node:         b.Node,
		Authority:    b.Authority,
		Images:       b.Images,
		DefaultZone:  zone,
		Flavors:      flavors.New(b.DB),
		Aggregates:   aggregates.New(b.DB, zone),
		NetworkStore: neutron.NewStore(b.DB, b.Node, cfg.Network),
		Fleet:        store.New(b.DB, cfg),
	}
	routes := []rest.Route{rest.Get("", rest.Public, nova.ListVersions)}
	add := func(method rest.RouteFunc, path string, access rest.Access, h nova.Handler) {
		route := method("/{root:v2(?:\\.1)?}"+path, access, nova.Negotiated(h))
		if path == serverapi.ActionPath {
			route.OnlyReads = serverapi.ReadsConsole
		}
		routes = append(routes, route)
	}
	add(rest.Get, "", rest.Public, nova.ShowVersion)
	add(rest.Get, "/extensions", rest.Reader, nova.ListExtensions)
	add(rest.Get, "/extensions/{id}", rest.Reader, nova.ShowExtension)
	serverapi.AddRoutes(a, add)
	networkapi.AddRoutes(a, add)
	catalogapi.AddRoutes(a, add)
	projectapi.AddRoutes(a, add)
	hostapi.AddRoutes(a, add)
	serverapi.AddUnsupportedRoutes(a, add)
	return rest.API{Prefix: nova.Prefix, Routes: routes, ErrorBody: nova.FaultBody, AuditBodies: true}
}

var projectInPath = regexp.MustCompile(`^(` + nova.Prefix + `/v2(?:\.1)?)/(?:[0-9a-f]{32}|[0-9a-f-]{36})(/|$)`)

// WithoutProject drops the project ID that older service catalogs put after the version in a path. Only the
// token decides the project.
func WithoutProject(path string) string { return projectInPath.ReplaceAllString(path, "$1$2") }
