package compute

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db"
)

// listKeys are the query's keys besides serverFilters.
var listKeys = strings.Fields(`limit marker sort_key sort_dir all_tenants project_id tenant_id user_id uuid host node
	deleted availability_zone changes-since changes-before`)

// serverSorts gives the SQL for each of Nova's sort keys.
var serverSorts = map[string]string{
	"": "ordinal", "created_at": "ordinal", "updated_at": "updated_at", "uuid": "id", "display_name": "name", "hostname": "hostname",
	"display_description": "COALESCE(description, '')", "project_id": "project_id", "user_id": "user_id", "key_name": "key_name",
	"vm_state": "vm_state", "task_state": "task_state", "power_state": "running", "launch_index": "launch_index",
	"launched_at": "COALESCE(launched_at, '1970-01-01')", "terminated_at": "COALESCE(terminated_at, '1970-01-01')",
	"access_ip_v4": "access_ipv4", "access_ip_v6": "access_ipv6", "auto_disk_config": "(disk_config = 'AUTO')",
	"locked": "(locked_by <> '')", "locked_by": "locked_by", "host": "host", "node": "host",
	"availability_zone": "COALESCE((SELECT zone FROM hosts WHERE hosts.name = servers.host), '')",
	"image_ref":         "CAST(JSON_EXTRACT(image, '$.id') AS CHAR)", "instance_type_id": "JSON_EXTRACT(flavor, '$.key') + 0",
	"config_drive": "", "kernel_id": "", "ramdisk_id": "", "progress": "", "root_device_name": "",
}

func (a *api) listServers(r *request) (rest.Reply, error) {
	found, next, err := a.findServers(r)
	return listed("servers", rest.Map(found, func(s *db.Server) summaryView {
		return summaryView{s.ID, s.Name, r.links("servers", s.ID)}
	}), next), err
}

func (a *api) listServerDetails(r *request) (rest.Reply, error) {
	found, next, err := a.findServers(r)
	if err != nil {
		return rest.Reply{}, err
	}
	known, err := hosts.Named(a.db.Read(r.Context()), rest.Map(found, func(s *db.Server) string { return s.Host }))
	return listed("servers", rest.Map(found, func(s *db.Server) serverView { return a.viewServer(r, s, known[s.Host]) }), next), err
}

func (a *api) findServers(r *request) (found []db.Server, next string, err error) {
	filter, err := serverFilter(r)
	if err != nil || r.Query.Get("limit") == "0" { // for servers alone, 0 means none
		return nil, "", err
	}
	if zone := r.Query.Get("availability_zone"); zone != "" {
		all, err := hosts.List(r.Context(), a.db)
		if err != nil {
			return nil, "", err
		}
		filter.Tests = append(filter.Tests, func(s *db.Server) bool {
			return slices.ContainsFunc(all, func(h hosts.Host) bool { return h.Name == s.Host && h.ZoneOr(a.defaultZone) == zone })
		})
	}
	found, err = servers.List(r.Context(), a.db, r.Caller, filter)
	return found, nextPage(r, filter.Page, found, func(s *db.Server) string { return s.ID }), err
}

func serverFilter(r *request) (servers.Filter, error) {
	filter := servers.Filter{ProjectID: r.Caller.ProjectID, ID: r.Query.Get("uuid"), UserID: r.Query.Get("user_id")}
	everyProject, everyErr := r.QueryBool("all_tenants")
	deleted, deletedErr := r.QueryBool("deleted")
	var pageErr, sortErr, periodErr, testsErr error
	filter.Page, pageErr = r.Page()
	filter.Sorting, sortErr = r.Sorting(serverSorts, "desc")
	filter.Changed, periodErr = r.period(minVersion)
	filter.Tests, testsErr = serverTests(r)
	keysErr := r.onlyQuery(75, slices.AppendSeq(slices.Clone(listKeys), maps.Keys(serverFilters))...)
	if err := cmp.Or(keysErr, everyErr, deletedErr, pageErr, sortErr, periodErr, testsErr); err != nil {
		return filter, err
	}
	askedDeleted := strings.EqualFold(r.Query.Get("status"), "DELETED")
	byHost := slices.ContainsFunc(filter.Sorting, func(key db.SortKey) bool { return key.SQL == "host" })
	if everyProject || askedDeleted || byHost {
		if err := r.Require(rest.Admin); err != nil {
			return filter, err
		}
	}
	if everyProject {
		filter.ProjectID = cmp.Or(r.Query.Get("project_id"), r.Query.Get("tenant_id"))
	}
	if r.Caller.Admin() { // for anybody else these are ignored, as in Nova
		filter.Host, filter.Deleted = cmp.Or(r.Query.Get("host"), r.Query.Get("node")), deleted || askedDeleted
	}
	return filter, nil
}

// period reads changes-since, for a list that has it from a version on, and changes-before.
func (r *request) period(since int) (period servers.Period, err error) {
	if r.version >= since {
		period.Since, err = r.QueryTime("changes-since")
	}
	if r.version >= 66 && err == nil {
		period.Before, err = r.QueryTime("changes-before")
	}
	if err == nil && !period.Before.IsZero() && period.Before.Before(period.Since) {
		err = rest.Invalid("changes-before", "it must not be earlier than changes-since")
	}
	return period, err
}

// withPeriod adds the keys that period reads.
func (r *request) withPeriod(keys ...string) []string {
	if r.version >= 66 {
		keys = append(keys, "changes-before")
	}
	return append(keys, "changes-since")
}
