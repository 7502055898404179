package ferry

import (
	"cmp"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
)

func (a *api) searchServers(r *rest.Request) (rest.Reply, error) {
	page, err := r.Page()
	if r.Query.Has("host") {
		err = cmp.Or(r.Require(rest.Admin), err)
	}
	if err := cmp.Or(err, r.OnlyQuery("search", "status", "host", "limit", "marker"), r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	search := servers.Search{
		Text: r.Query.Get("search"), Status: r.Query.Get("status"), Host: r.Query.Get("host"), Page: page,
	}
	found, err := servers.Find(a.db.Read(r.Context()), r.Caller, search)
	return rest.OK("servers", rest.Map(found, func(s *serverdb.Server) client.ServerSummary {
		return client.ServerSummary{
			ID:        s.ID,
			Name:      s.Name,
			Status:    s.Status(),
			Task:      string(s.TaskState),
			Host:      adminOnly(r, s.Host),
			Flavor:    s.Flavor.Name,
			CreatedAt: s.CreatedAt,
		}
	})), err
}

func (a *api) listOperations(r *rest.Request) (rest.Reply, error) {
	page, pageErr := r.Page()
	server, err := servers.GetEvenDeleted(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	if err := cmp.Or(err, pageErr, r.OnlyQuery("limit", "marker"), r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	ops, err := servers.Actions(r.Context(), a.db, server, servers.Period{}, page)
	recoveries, recoveriesErr := serverdb.Recoveries(a.db.Read(r.Context()), server.ID)
	return rest.OK("operations", rest.Map(ops, func(op *operationdb.Operation) client.Operation {
		view := viewWithSteps(r, op, nil)
		view.Recovery = viewRecovery(recoveries[op.ID])
		return view
	})), cmp.Or(err, recoveriesErr)
}
