// Package ferry serves /ferry/v1: what Ferry adds to Nova's API, kept apart so that Nova's replies
// gain no keys. Not for import by other programs.
package ferry

import (
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/share"
	"github.com/ferry/ferry/rpc"
)

type api struct {
	db          *db.DB
	node        *rpc.Node
	images      images.Source
	defaultZone string
	authority   identity.Authority
	eventQueues share.Queues
}

// New returns the API.
func New(
	database *db.DB, node *rpc.Node, authority identity.Authority, source images.Source, defaultZone string,
) rest.API {
	a := &api{db: database, node: node, authority: authority, images: source, defaultZone: defaultZone}
	return rest.API{Prefix: "/ferry/v1", AuditBodies: true, Routes: slices.Concat([]rest.Route{
		rest.Get("/servers", rest.Reader, a.searchServers),
		rest.Get("/servers/{id}/operations", rest.Reader, a.listOperations),
		rest.Get("/servers/{id}/operations/{request}", rest.Reader, a.showOperation),
		rest.Post("/servers/{id}/moves", rest.Member, a.startMove),
		rest.Post("/servers/{id}/moves/dry-run", rest.Member, a.planMove).ReadOnly(),
		rest.Post("/servers/{id}/confirm", rest.Member, a.confirm),
		rest.Post("/servers/{id}/revert", rest.Member, a.revert),
		rest.Post("/servers/{id}/revert/dry-run", rest.Member, a.planRevert).ReadOnly(),
		rest.Get("/servers/{id}/snapshots", rest.Reader, a.listSnapshots),
		rest.Post("/servers/{id}/snapshots", rest.Member, a.createSnapshot),
		rest.Get("/servers/{id}/snapshots/{snapshot}", rest.Reader, a.showSnapshot),
		rest.Delete("/servers/{id}/snapshots/{snapshot}", rest.Member, a.deleteSnapshot),
		rest.Post("/servers/{id}/snapshots/{snapshot}/rollback", rest.Member, a.rollBack),
		rest.Get("/servers/{id}/traffic", rest.Reader, a.explainTraffic),
		rest.Post("/servers/{id}/ports/{port}/switch", rest.Admin, a.switchInterface),
		rest.Post("/networks/{id}/convert", rest.Admin, a.convertNetwork),
		rest.Get("/moves", rest.Reader, a.listMoves),
		rest.Get("/moves/{id}", rest.Reader, a.showMove),
		rest.Post("/moves/{id}/cancel", rest.Member, a.cancelMove),
		rest.Post("/moves/{id}/force-complete", rest.Admin, a.forceMove),
		rest.Post("/doctor", rest.Admin, a.runDoctor),
		rest.Get("/openapi.yaml", rest.Reader, serveOpenAPI),
		rest.Get("/events", rest.Reader, a.streamEvents),
		rest.Get("/audit", rest.Admin, a.exportAudit),
		rest.Get("/hosts", rest.Admin, a.listHosts),
		rest.Get("/hosts/{name}", rest.Admin, a.showHost),
		rest.Put("/hosts/{name}/traits/{trait}", rest.Admin, a.setTrait),
		rest.Delete("/hosts/{name}/traits/{trait}", rest.Admin, a.setTrait),
		rest.Get("/quotas/{id}", rest.Reader, a.showQuotas),
		rest.Put("/quotas/{id}", rest.Admin, a.setQuotas),
	}, a.schedulingRoutes(), a.guestRoutes(), a.hostOperationRoutes(), a.backupRoutes(), a.fenceRoutes(),
		a.failoverRoutes(), a.volumeRoutes())}
}

// adminOnly returns text to an administrator and "" to anyone else. It keeps host names from owners.
func adminOnly(r *rest.Request, text string) string {
	if r.Caller.Admin() {
		return text
	}
	return ""
}

// problemFor returns the message that the caller may read, or "" if there is no problem.
func problemFor(r *rest.Request, problem *fault.Error) string {
	if problem == nil {
		return ""
	}
	return problem.For(r.Caller.Admin())
}

// checkProject allows the caller's own project, and to an administrator any that exists.
func (a *api) checkProject(r *rest.Request, id string) error {
	switch {
	case id == r.Caller.ProjectID:
		return nil
	case !r.Caller.Admin():
		return r.Require(rest.Admin)
	}
	return a.authority.CheckProject(r.Context(), r.Token(), id)
}
