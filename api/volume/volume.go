// Package volume serves Cinder's Block Storage API, microversions 3.0 to 3.42. Not for import by other programs.
package volume

import (
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	prefix = "/volume"
	root   = "/v3"
)

type api struct {
	db          *db.DB
	node        *rpc.Node
	authority   identity.Authority
	images      images.Source
	defaultZone string
}

// New returns the API.
func New(
	database *db.DB, node *rpc.Node, authority identity.Authority, source images.Source, defaultZone string,
) rest.API {
	a := &api{database, node, authority, source, defaultZone}
	// The refusals come last, because their patterns also match some routes that Ferry has.
	routes := slices.Concat([]rest.Route{rest.Get("", rest.Public, showVersion)},
		a.volumeRoutes(), a.snapshotRoutes(), a.typeRoutes(), a.quotaRoutes(), a.hostRoutes(), a.attachmentRoutes(),
		a.messageRoutes(), a.unsupportedRoutes())
	for i, route := range routes {
		routes[i].Path, routes[i].Handler = root+route.Path, negotiated(route.Handler)
	}
	return rest.API{
		Prefix: prefix, Routes: append(routes, rest.Get("", rest.Public, listVersions)),
		ErrorBody: nova.FaultBody, AuditBodies: true,
	}
}

var projectInPath = regexp.MustCompile(`^(` + prefix + root + `)/(?:[0-9a-f]{32}|[0-9a-f-]{36})(/|$)`)

// WithoutProject drops the project ID that many service catalogs put after the version in a path. Only the token
// decides the project.
func WithoutProject(path string) string { return projectInPath.ReplaceAllString(path, "$1$2") }

// LacksID reports whether a path is that of one volume, with an empty id. It must not be taken for the list.
func LacksID(path string) bool { return WithoutProject(path) == prefix+root+"/volumes/" }

func (a *api) read(r *rest.Request) *gorm.DB { return a.db.Read(r.Context()) }

// ask sends a request to a conductor, and returns once the conductor has stored or refused it. Cinder answers with
// 400 where the state of a volume stands in the way.
func ask[Message any](a *api, r *rest.Request, method wire.Method[Message, wire.None], message Message) error {
	_, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, method, message)
	if f := fault.From(err); f != nil && f.Kind == fault.Conflict {
		return &fault.Error{Kind: fault.Invalid, Message: f.Message, Detail: f.Detail}
	}
	return err
}

func subject(r *rest.Request) wire.VolumeRequest {
	return wire.VolumeRequest{Caller: r.Caller, ID: r.Var("id")}
}

var accepted = rest.Empty(http.StatusAccepted)

// checkProject allows the caller's own project, and to an administrator any that exists.
func (a *api) checkProject(r *rest.Request, id string) error {
	if id == r.Caller.ProjectID {
		return nil
	} else if err := r.Require(rest.Admin); err != nil {
		return err
	}
	return a.authority.CheckProject(r.Context(), r.Token(), id)
}

func links(r *rest.Request, collection, id string) []rest.Link {
	return []rest.Link{
		{Rel: "self", Href: r.Origin + prefix + root + "/" + collection + "/" + id},
		{Rel: "bookmark", Href: r.Origin + prefix + "/" + collection + "/" + id},
	}
}

// action is one of the actions that share a route. It is given its name and its arguments.
type action struct {
	access rest.Access
	run    func(r *rest.Request, name string, args json.RawMessage) (rest.Reply, error)
}

// actionOf makes an action whose arguments are an Args. As in Cinder, "" stands for none.
func actionOf[Args any](access rest.Access, run func(*rest.Request, Args) (rest.Reply, error)) action {
	return action{access, func(r *rest.Request, name string, encoded json.RawMessage) (rest.Reply, error) {
		if string(encoded) == `""` {
			encoded = json.RawMessage("null")
		}
		args, err := rest.Parse[Args](name, encoded)
		if err != nil {
			return rest.Reply{}, err
		}
		return run(r, args)
	}}
}

// dispatch serves a route whose body has one key, which names the action.
func dispatch(actions map[string]action) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		name, args, err := nova.DecodeAction(&nova.Request{Request: r})
		chosen, known := actions[name]
		switch {
		case err != nil:
			return rest.Reply{}, err
		case unsupportedActions[name] != "":
			return rest.Reply{}, lacks(fault.Invalid, unsupportedActions[name])
		case !known:
			return rest.Reply{}, nova.NoSuchAction(name, strings.Join(slices.Sorted(maps.Keys(actions)), ", "))
		}
		if err := r.Require(chosen.access); err != nil {
			return rest.Reply{}, err
		}
		return chosen.run(r, name, args)
	}
}
