// Package network serves Neutron's v2 API. Not for import by other programs.
package network

import (
	"slices"

	"github.com/ferry/ferry/api/network/groupapi"
	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/network/routerapi"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/networks"
)

const root = neutron.Root

type api struct{ *neutron.API }

// New returns the API.
func New(store *networks.Store, authority identity.Authority) rest.API {
	a := &api{&neutron.API{Store: store, Authority: authority}}
	return rest.API{Prefix: neutron.Prefix, ErrorBodyFor: neutron.ErrorBody, AuditBodies: true, Routes: slices.Concat(
		[]rest.Route{
			rest.Get("", rest.Public, listVersions),
			rest.Get(root, rest.Reader, listResources),
			rest.Get(root+"/extensions", rest.Reader, a.listExtensions),
			rest.Get(root+"/extensions/{alias}", rest.Reader, a.showExtension),
		},
		a.networkRoutes(), a.subnetRoutes(), a.portRoutes(), a.quotaRoutes(),
		groupapi.Routes(a.API), routerapi.Routes(a.API),
	)}
}

func selfLink(r *rest.Request, path string) []rest.Link {
	return []rest.Link{{Rel: "self", Href: r.Origin + neutron.Prefix + root + "/" + path}}
}

func listVersions(r *rest.Request) (rest.Reply, error) {
	type version struct {
		ID     string      `json:"id"`
		Status string      `json:"status"`
		Links  []rest.Link `json:"links"`
	}
	return rest.OK("versions", []version{{"v2.0", "CURRENT", selfLink(r, "")}}), nil
}

// listResources lists the resources that are no extension's.
func listResources(r *rest.Request) (rest.Reply, error) {
	type resource struct {
		Name       string      `json:"name"`
		Collection string      `json:"collection"`
		Links      []rest.Link `json:"links"`
	}
	return rest.OK("resources", rest.Map([]string{"network", "subnet", "port"}, func(name *string) resource {
		return resource{*name, *name + "s", selfLink(r, *name+"s")}
	})), nil
}
