package serverapi

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/fault"
)

// serverSorts gives the SQL for each of Nova's sort keys.
var serverSorts = map[string]string{
	"":                    "ordinal",
	"created_at":          "ordinal",
	"updated_at":          "updated_at",
	"uuid":                "id",
	"display_name":        "name",
	"hostname":            "hostname",
	"display_description": "COALESCE(description, '')",
	"project_id":          "project_id",
	"user_id":             "user_id",
	"key_name":            "key_name",
	"vm_state":            "vm_state",
	"task_state":          "task_state",
	"power_state":         "running",
	"launch_index":        "launch_index",
	"launched_at":         "COALESCE(launched_at, '1970-01-01')",
	"terminated_at":       "COALESCE(terminated_at, '1970-01-01')",
	"access_ip_v4":        "access_ipv4",
	"access_ip_v6":        "access_ipv6",
	"auto_disk_config":    "(disk_config = 'AUTO')",
	"locked":              "(locked_by <> '')",
	"locked_by":           "locked_by",
	"host":                "host",
	"node":                "host",
	"availability_zone":   "COALESCE((SELECT zone FROM hosts WHERE hosts.name = servers.host), '')",
	"image_ref":           "CAST(JSON_EXTRACT(image, '$.id') AS CHAR)",
	"instance_type_id":    "JSON_EXTRACT(flavor, '$.key') + 0",
	"config_drive":        "",
	"kernel_id":           "",
	"ramdisk_id":          "",
	"progress":            "",
	"root_device_name":    "",
}

func (a *api) listServers(r *nova.Request) (rest.Reply, error) {
	return findServers(a, r, func(found []serverdb.Server) ([]nova.SummaryView, error) {
		return rest.Map(found, func(s *serverdb.Server) nova.SummaryView {
			return nova.SummaryView{ID: s.ID, Name: s.Name, Links: r.Links("servers", s.ID)}
		}), nil
	})
}

func (a *api) listServerDetails(r *nova.Request) (rest.Reply, error) {
	return findServers(a, r, func(found []serverdb.Server) ([]serverView, error) {
		known, err := hosts.Named(a.DB.Read(r.Context()),
			rest.Map(found, func(s *serverdb.Server) string { return s.Host }))
		ports, portsErr := interfaces.Summarize(a.DB.Read(r.Context()),
			rest.Map(found, func(s *serverdb.Server) string { return s.ID })...)
		views := rest.Map(found, func(s *serverdb.Server) serverView {
			return a.viewServer(r, s, known[s.Host], ports[s.ID])
		})
		return views, cmp.Or(err, portsErr, a.addVolumes(r, views...))
	})
}

func findServers[View any](a *api, r *nova.Request, views func([]serverdb.Server) ([]View, error)) (rest.Reply, error) {
	page, pageErr := r.Page()
	var sortErr error
	page.Sorting, sortErr = r.Sorting(serverSorts, "desc")
	filter, err := a.serverFilter(r, page)
	err = cmp.Or(pageErr, sortErr, err)
	// In this list, unlike the others, a limit of 0 asks for no rows.
	if err != nil || r.Query.Get("limit") == "0" {
		return nova.ListReply("servers", []View{}, ""), err
	}
	return rest.ChunkedPage[serverdb.Server, View]{
		Key:    "servers",
		Marker: func(s *serverdb.Server) string { return s.ID },
		Views:  views,
		After:  r.LinkToNext("servers_links"),
		Read: func(page db.Page) ([]serverdb.Server, bool, error) {
			return servers.List(r.Context(), a.DB, r.Caller, filter, page)
		},
	}.Reply(r.Request, page)
}

func (a *api) serverFilter(r *nova.Request, page db.Page) (servers.Filter, error) {
	q := r.Query
	filter := servers.Filter{
		ProjectID: r.Caller.ProjectID,
		ID:        q.Get("uuid"),
		UserID:    q.Get("user_id"),
		Host:      cmp.Or(q.Get("host"), q.Get("node")),
	}
	everyProject, everyErr := r.QueryBool("all_tenants")
	deleted, deletedErr := r.QueryBool("deleted")
	var periodErr, testsErr error
	filter.Changed, periodErr = period(r)
	filter.Tests, testsErr = serverTests(r)
	if err := cmp.Or(everyErr, deletedErr, periodErr, testsErr); err != nil {
		return filter, err
	}
	filter.Deleted = deleted || strings.EqualFold(q.Get("status"), "DELETED")
	byHost := slices.ContainsFunc(page.Sorting, func(key db.SortKey) bool { return key.SQL == "host" })
	if (everyProject || filter.Deleted || byHost || filter.Host != "") && !r.Caller.Admin() {
		return filter, fault.New(fault.Forbidden,
			"Policy doesn't allow this request: listing by all_tenants, deleted, host or node needs the admin role.")
	}
	project := cmp.Or(q.Get("project_id"), q.Get("tenant_id"))
	if everyProject {
		filter.ProjectID = project
	} else if project != "" && project != filter.ProjectID {
		// Match nothing. Nova would ignore the filter and list the caller's own servers instead.
		filter.Tests = append(filter.Tests, func(*serverdb.Server) bool { return false })
	}
	if err := a.addAddressTests(r, &filter); err != nil {
		return filter, err
	}
	zone := q.Get("availability_zone")
	if zone == "" {
		return filter, nil
	}
	inZone, err := hosts.InZone(a.DB.Read(r.Context()), zone, a.DefaultZone)
	filter.Tests = append(filter.Tests, func(s *serverdb.Server) bool { return inZone[s.Host] })
	return filter, err
}

// period reads changes-since and changes-before.
func period(r *nova.Request) (period servers.Period, err error) {
	period.Since, err = r.QueryTime("changes-since")
	if err == nil {
		period.Before, err = r.QueryTime("changes-before")
	}
	if err == nil && !period.Before.IsZero() && period.Before.Before(period.Since) {
		err = rest.Invalid("changes-before", "it must not be earlier than changes-since")
	}
	return period, err
}
