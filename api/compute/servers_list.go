package compute

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
)

// statuses holds Nova's too: one that Ferry never shows is still a fair thing to ask for.
var statuses = strings.Fields(`ACTIVE BUILD DELETED ERROR HARD_REBOOT MIGRATING PASSWORD PAUSED REBOOT REBUILD RESCUE
	RESIZE REVERT_RESIZE SHELVED SHELVED_OFFLOADED SHUTOFF SOFT_DELETED SUSPENDED UNKNOWN VERIFY_RESIZE`)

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
	if err != nil {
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
	var pageErr, periodErr, testsErr error
	filter.Page, pageErr = r.Page()
	filter.Changed, periodErr = r.period(minVersion)
	filter.Tests, testsErr = serverTests(r)
	if err := cmp.Or(everyErr, deletedErr, pageErr, periodErr, testsErr); err != nil {
		return filter, err
	}
	askedDeleted := strings.EqualFold(r.Query.Get("status"), "DELETED")
	if everyProject || askedDeleted {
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

func serverTests(r *request) (tests []func(*db.Server) bool, err error) {
	if r.Query.Has("name") {
		pattern, err := regexp.Compile(r.Query.Get("name"))
		if err != nil {
			return nil, rest.Invalid("name", "it must be a regular expression: "+err.Error())
		}
		tests = append(tests, func(s *db.Server) bool { return pattern.MatchString(s.Name) })
	}
	if wanted := rest.Map(r.Query["status"], func(s *string) string { return strings.ToUpper(*s) }); len(wanted) > 0 {
		if r.version >= 38 && !slices.ContainsFunc(wanted, func(s string) bool { return slices.Contains(statuses, s) }) {
			return nil, fault.New(fault.Invalid, "Invalid status value %s.", wanted[0])
		}
		tests = append(tests, func(s *db.Server) bool { return slices.Contains(wanted, s.Status()) })
	}
	for key, field := range map[string]func(*db.Server) string{
		"flavor":     func(s *db.Server) string { return s.Flavor.ID },
		"image":      func(s *db.Server) string { return s.Image.ID },
		"vm_state":   func(s *db.Server) string { return string(s.VMState) },
		"task_state": func(s *db.Server) string { return string(s.TaskState) },
	} {
		if wanted := r.Query.Get(key); wanted != "" {
			tests = append(tests, func(s *db.Server) bool { return field(s) == idOf(wanted) })
		}
	}
	for key, holds := range map[string]func(has, asked int) bool{
		"tags":         func(has, asked int) bool { return has == asked },
		"tags-any":     func(has, _ int) bool { return has > 0 },
		"not-tags":     func(has, asked int) bool { return has < asked },
		"not-tags-any": func(has, _ int) bool { return has == 0 },
	} {
		if asked := strings.Split(r.Query.Get(key), ","); r.version >= 26 && r.Query.Has(key) {
			tests = append(tests, func(s *db.Server) bool {
				has := slices.DeleteFunc(slices.Clone(asked), func(tag string) bool { return !slices.Contains(s.Tags, tag) })
				return holds(len(has), len(asked))
			})
		}
	}
	return tests, nil
}

// idOf accepts an id, or a link that ends in one.
func idOf(reference string) string {
	if strings.Contains(reference, "://") {
		return path.Base(reference)
	}
	return reference
}
