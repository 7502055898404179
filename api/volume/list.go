package volume

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// commonSorts gives the SQL for each of the sort keys that volumes and snapshots share.
var commonSorts = map[string]string{
	"": "ordinal", "created_at": "ordinal", "updated_at": "updated_at", "id": "id", "status": "status",
	"size": "size_gib", "name": "COALESCE(name, '')", "display_name": "COALESCE(name, '')",
	"description": "COALESCE(description, '')", "project_id": "project_id", "user_id": "user_id",
}

// commonColumns maps the filters that volumes and snapshots share to the columns that must equal them.
var commonColumns = map[string]string{
	"id": "id", "name": "name", "display_name": "name", "description": "description", "status": "status",
	"size": "size_gib", "user_id": "user_id", "availability_zone": "zone",
}

var listOptions = strings.Fields("limit marker offset sort sort_key sort_dir all_tenants project_id")

// listing is a list of volumes or of snapshots.
type listing[Row any] struct {
	key            string
	kind           volumes.Kind
	sorts, columns map[string]string
	stored         func(*Row) *volumedb.Stored
	read           func(context.Context, *db.DB, cloud.Caller, volumes.Filter[Row], db.Page) ([]Row, bool, error)
}

// splitSort turns sort=a:asc,b into the sort_key and sort_dir that it stands for.
func splitSort(r *rest.Request) error {
	if r.Query.Has("sort") && (r.Query.Has("sort_key") || r.Query.Has("sort_dir")) {
		return rest.Invalid("sort", "it cannot be given with sort_key or sort_dir")
	}
	for key := range strings.FieldsFuncSeq(r.Query.Get("sort"), func(c rune) bool { return c == ',' }) {
		key, direction, _ := strings.Cut(key, ":")
		r.Query.Add("sort_key", strings.TrimSpace(key))
		r.Query.Add("sort_dir", cmp.Or(strings.TrimSpace(direction), "desc"))
	}
	r.Query.Del("sort")
	return nil
}

// listedProject returns the project that a list is about, or "" for all that the caller may see. Cinder's own client
// sends all_tenants whenever it looks for a name, so that is not refused to owners.
func listedProject(r *rest.Request) (string, error) {
	all, err := r.QueryBool("all_tenants")
	if project := r.Query.Get("project_id"); all || project != "" {
		return project, err
	}
	return r.Caller.ProjectID, err
}

// storedTest returns the test for a filter that runs in Go, or nil if there is no such filter.
func storedTest(key, value string) (func(*volumedb.Stored) bool, error) {
	switch key {
	case "name~", "display_name~":
		return func(s *volumedb.Stored) bool { return strings.Contains(rest.OrEmpty(s.Name), value) }, nil
	case "description~":
		return func(s *volumedb.Stored) bool { return strings.Contains(rest.OrEmpty(s.Description), value) }, nil
	case "status~":
		return func(s *volumedb.Stored) bool { return strings.Contains(string(s.Status), value) }, nil
	case "group_id":
		return func(*volumedb.Stored) bool { return false }, nil
	case "bootable":
		bootable, err := rest.Parse[rest.Bool](key, []byte(strconv.Quote(value)))
		return func(s *volumedb.Stored) bool { return s.Bootable == bool(bootable) }, err
	case "metadata", "glance_metadata":
		// Clients send a dictionary as Python or JSON writes it, and YAML reads both.
		var wanted map[string]string
		if yaml.Unmarshal([]byte(value), &wanted) != nil {
			return nil, rest.Invalid(key, `it must be a dictionary of strings, such as {"key": "value"}`)
		}
		return func(s *volumedb.Stored) bool {
			if key == "metadata" {
				return hasAll(s.Metadata, wanted)
			}
			return hasAll(s.ImageMetadata, wanted)
		}, nil
	}
	return nil, fault.New(fault.Invalid, "Invalid input for query parameters: Ferry does not filter this list by %s.",
		key)
}

func hasAll(pairs, wanted map[string]string) bool {
	for key, value := range wanted {
		if had, has := pairs[key]; !has || had != value {
			return false
		}
	}
	return true
}

func (l listing[Row]) filter(r *rest.Request) (volumes.Filter[Row], error) {
	filter := volumes.Filter[Row]{Equal: map[string]string{}}
	project, projectErr := listedProject(r)
	if project != "" {
		filter.Equal["project_id"] = project
	}
	skip, err := r.QueryCount("offset")
	if err := cmp.Or(projectErr, err); err != nil {
		return filter, err
	}
	var tests []func(*volumedb.Stored) bool
	for _, key := range slices.Sorted(maps.Keys(r.Query)) {
		if column := cmp.Or(l.columns[key], commonColumns[key]); column != "" {
			filter.Equal[column] = r.Query.Get(key)
		} else if !slices.Contains(listOptions, key) {
			test, err := storedTest(key, r.Query.Get(key))
			if err != nil {
				return filter, err
			}
			tests = append(tests, test)
		}
	}
	if len(tests) > 0 || skip > 0 {
		filter.Keep = func(row *Row) bool {
			if slices.ContainsFunc(tests, func(holds func(*volumedb.Stored) bool) bool { return !holds(l.stored(row)) }) {
				return false
			}
			skip--
			return skip < 0
		}
	}
	return filter, nil
}

func serveList[Row, View any](
	a *api, r *rest.Request, l listing[Row], views func([]Row) ([]View, error),
) (rest.Reply, error) {
	splitErr := splitSort(r)
	page, pageErr := r.Page()
	var sortErr error
	page.Sorting, sortErr = r.Sorting(volumes.With(commonSorts, l.sorts), "desc")
	filter, err := l.filter(r)
	err = cmp.Or(splitErr, pageErr, sortErr, err, r.WaitAsHeavy())
	if err == nil && page.Marker != "" {
		// Cinder answers an unknown marker with 404.
		_, err = l.kind.Get(a.read(r), r.Caller, page.Marker)
	}
	if err != nil || r.Query.Get("limit") == "0" {
		return rest.OK(l.key, []View{}), err
	}
	return rest.ChunkedPage[Row, View]{
		Key: l.key, Views: views,
		Marker: func(row *Row) string { return l.stored(row).ID },
		Read:   func(page db.Page) ([]Row, bool, error) { return l.read(r.Context(), a.db, r.Caller, filter, page) },
		After: func(last string) rest.Object {
			r.Query.Del("offset")
			return (&nova.Request{Request: r}).LinkToNext(l.key + "_links")(last)
		},
	}.Reply(r, page)
}

// pageOf returns the part of a short list that limit, marker and offset ask for.
func pageOf[Item any](r *rest.Request, items []Item, id func(Item) string) ([]Item, error) {
	page, pageErr := r.Page()
	offset, err := r.QueryCount("offset")
	marked := slices.IndexFunc(items, func(item Item) bool { return id(item) == page.Marker })
	if err := cmp.Or(pageErr, err); err != nil {
		return nil, err
	} else if page.Marker != "" && marked < 0 {
		return nil, fault.New(fault.NotFound, "Marker %s could not be found.", page.Marker)
	}
	items = items[marked+1:]
	items = items[min(offset, int64(len(items))):]
	return items[:min(page.Limit, len(items))], nil
}
