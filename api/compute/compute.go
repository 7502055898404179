// Package compute serves Nova's Compute API, microversions 2.1 to 2.84. Each resource has a file,
// and its differences between versions are all in there. Not for import by other programs.
package compute

import (
	"cmp"
	"net/http"
	"regexp"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/aggregates"
	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/rpc"
)

const (
	prefix = "/compute"
	root   = "/v2.1"
)

// Backends are what the API stands on.
type Backends struct {
	DB        *db.DB
	Node      *rpc.Node
	Authority identity.Authority
	Images    images.Source
}

type api struct {
	db          *db.DB
	node        *rpc.Node
	authority   identity.Authority
	images      images.Source
	defaultZone string
	flavors     *flavors.Catalog
	aggregates  *aggregates.Catalog
	networks    networks.Catalog
	fleet       *store.Store
}

type (
	handler func(*request) (rest.Reply, error)
	adder   func(method rest.Maker, path string, access rest.Access, h handler)
)

// New returns the API. It serves /v2 as well, which is /v2.1 with no microversions.
func New(cfg config.Config, b Backends) rest.API {
	zone := cfg.Scheduler.DefaultZone
	a := &api{b.DB, b.Node, b.Authority, b.Images, zone, flavors.New(b.DB), aggregates.New(b.DB, zone), networks.New(cfg.Network), store.New(b.DB, cfg)}
	routes := []rest.Route{rest.Get("", rest.Public, listVersions)}
	add := func(method rest.Maker, path string, access rest.Access, h handler) {
		route := method("/{root:v2(?:\\.1)?}"+path, access, negotiated(h))
		if path == actionPath {
			route.OnlyReads = readsConsole
		}
		routes = append(routes, route)
	}
	add(rest.Get, "", rest.Public, showVersion)
	add(rest.Get, "/extensions", rest.Reader, listExtensions)
	add(rest.Get, "/extensions/{id}", rest.Reader, showExtension)
	a.addServers(add)
	a.addFlavors(add)
	a.addImages(add)
	a.addProjects(add)
	a.addHosts(add)
	a.addUnsupported(add)
	return rest.API{Prefix: prefix, Routes: routes, ErrorBody: faultBody, AuditBodies: true}
}

var projectInPath = regexp.MustCompile(`^(` + prefix + `/v2(?:\.1)?)/(?:[0-9a-f]{32}|[0-9a-f-]{36})(/|$)`)

// WithoutProject drops the project's id that older service catalogues put after the version. The token alone names the project.
func WithoutProject(path string) string { return projectInPath.ReplaceAllString(path, "$1$2") }

var faultNames = map[int]string{
	http.StatusBadRequest:            "badRequest",
	http.StatusForbidden:             "forbidden",
	http.StatusNotFound:              "itemNotFound",
	http.StatusMethodNotAllowed:      "badMethod",
	http.StatusConflict:              "conflictingRequest",
	http.StatusRequestEntityTooLarge: "overLimit",
	http.StatusNotImplemented:        "notImplemented",
	http.StatusServiceUnavailable:    "serviceUnavailable",
}

func faultBody(status int, message string) any {
	type body struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}
	return map[string]body{cmp.Or(faultNames[status], "computeFault"): {status, message}}
}
