// Package identity serves the part of Keystone's v3 API that logs users in and manages them. There is
// one domain. Not for import by other programs.
package identity

import (
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
)

const prefix = "/identity"

type api struct {
	directory *identity.Directory
	region    string
	// glance is the image endpoint to list, or "" for Ferry's own.
	glance string
}

// New returns the API.
func New(directory *identity.Directory, region, glance string) rest.API {
	a := &api{directory, region, glance}
	const grant = "/v3/projects/{project}/users/{user}/roles/{role}"
	const credentials = "/v3/users/{id}/application_credentials"
	return rest.API{Prefix: prefix, AuditBodies: true, Routes: []rest.Route{
		rest.Get("", rest.Public, listVersions),
		rest.Get("/v3", rest.Public, showVersion),
		rest.Post("/v3/auth/tokens", rest.Public, a.login),
		rest.Get("/v3/auth/tokens", rest.AnyToken, a.showToken),
		rest.Delete("/v3/auth/tokens", rest.AnyToken, a.revokeToken),
		rest.Head("/v3/auth/tokens", rest.AnyToken, a.showToken),
		rest.Get("/v3/auth/catalog", rest.Reader, a.showCatalog),
		rest.Get("/v3/auth/projects", rest.AnyToken, a.listProjectsOfUser),
		rest.Get("/v3/auth/domains", rest.AnyToken, listDomainScopes),

		rest.Get("/v3/domains", rest.Admin, listDomains),
		rest.Get("/v3/domains/{id}", rest.AnyToken, showDomain),
		rest.Get("/v3/roles", rest.Admin, listRoles),
		rest.Get("/v3/roles/{id}", rest.Admin, showRole),

		rest.Get("/v3/projects", rest.Admin, a.listProjects),
		rest.Post("/v3/projects", rest.Admin, a.createProject),
		rest.Get("/v3/projects/{id}", rest.Reader, a.showProject),
		rest.Patch("/v3/projects/{id}", rest.Admin, a.updateProject),
		rest.Delete("/v3/projects/{id}", rest.Admin, a.deleteProject),

		rest.Get("/v3/users", rest.Admin, a.listUsers),
		rest.Post("/v3/users", rest.Admin, a.createUser),
		rest.Get("/v3/users/{id}", rest.AnyToken, a.showUser),
		rest.Patch("/v3/users/{id}", rest.Admin, a.updateUser),
		rest.Delete("/v3/users/{id}", rest.Admin, a.deleteUser),
		rest.Get("/v3/users/{id}/projects", rest.AnyToken, a.listProjectsOfUser),
		rest.Post("/v3/users/{id}/password", rest.AnyToken, a.changePassword),

		rest.Get(credentials, rest.AnyToken, a.listCredentials),
		rest.Post(credentials, rest.AnyToken, a.createCredential),
		rest.Get(credentials+"/{credential}", rest.AnyToken, a.showCredential),
		rest.Delete(credentials+"/{credential}", rest.AnyToken, a.deleteCredential),
		rest.Get("/v3/role_assignments", rest.Admin, a.listAssignments),
		rest.Get("/v3/projects/{project}/users/{user}/roles", rest.Admin, a.listRolesOfUser),
		rest.Head(grant, rest.Admin, a.checkRole),
		rest.Put(grant, rest.Admin, a.grantRole),
		rest.Delete(grant, rest.Admin, a.revokeRole),
	}}
}

type version struct {
	ID      string      `json:"id"`
	Status  string      `json:"status"`
	Updated string      `json:"updated"`
	Links   []rest.Link `json:"links"`
}

func currentVersion(r *rest.Request) version {
	return version{
		"v3.14", "stable", "2020-04-07T00:00:00Z", []rest.Link{{Rel: "self", Href: r.Origin + prefix + "/v3/"}},
	}
}

func listVersions(r *rest.Request) (rest.Reply, error) {
	return rest.OK("versions", map[string][]version{"values": {currentVersion(r)}}).
		WithStatus(http.StatusMultipleChoices), nil
}

func showVersion(r *rest.Request) (rest.Reply, error) {
	return rest.OK("version", currentVersion(r)), nil
}
