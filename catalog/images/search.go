package images

import (
	"cmp"
	"context"
	"encoding/csv"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

func badFilter(key, problem string) error {
	return fault.New(fault.Invalid, "Invalid input for query parameter %s: %s.", key, problem)
}

// numberColumns maps Glance's numeric filters to SQL. A queued image has no size, so 0 is read as NULL.
var numberColumns = map[string]string{
	"size":         "NULLIF(size, 0)",
	"virtual_size": "NULLIF(virtual_size, 0)",
	"min_ram":      "min_ram_mib",
	"min_disk":     "min_disk_gib",
}

// condition turns one of Glance's filters into SQL. It returns nil for a key that names a property, or that
// is handled elsewhere.
func condition(key, text string) (clause.Expression, error) {
	stem, operator := key, "="
	if of, bounded := strings.CutSuffix(key, "_min"); bounded {
		stem, operator = of, ">="
	} else if of, bounded := strings.CutSuffix(key, "_max"); bounded {
		stem, operator = of, "<="
	}
	if column := numberColumns[stem]; column != "" {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, badFilter(key, "it must be a whole number")
		}
		return gorm.Expr(column+" "+operator+" ?", n), nil
	}
	switch key {
	case "id", "name", "status", "disk_format", "container_format":
		return oneOf(key, text)
	case "owner", "checksum", "os_hash_value":
		return clause.Eq{
			Column: map[string]string{"owner": "project_id", "checksum": "md5", "os_hash_value": "sha256"}[key], Value: text,
		}, nil
	case "os_hash_algo":
		return gorm.Expr("sha256 <> '' AND ?", text == "sha256"), nil
	case "created_at", "updated_at":
		return atTime(key, text)
	case "protected", "os_hidden":
		// No image is hidden, but the SDK asks for hidden images when it does not find a name.
		wanted, err := strconv.ParseBool(strings.ToLower(text))
		if err != nil {
			return nil, badFilter(key, "it must be true or false")
		}
		return gorm.Expr(map[string]string{"protected": "protected", "os_hidden": "FALSE"}[key]+" = ?", wanted), nil
	}
	return nil, nil
}

// oneOf parses a filter of the form VALUE, eq:VALUE or in:A,"B,C". Any other colon is part of the value.
func oneOf(key, text string) (clause.Expression, error) {
	list, isList := strings.CutPrefix(text, "in:")
	if !isList && key != "id" {
		return clause.Eq{Column: key, Value: strings.TrimPrefix(text, "eq:")}, nil
	}
	values, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(list, "eq:"))).Read()
	if err != nil && list != "" {
		return nil, badFilter(key,
			"after in: it must be values with commas between them, in double quotes if they hold one")
	}
	return gorm.Expr(key+" IN ?", values), nil
}

// atTime parses a time filter. It compares whole seconds, because the API shows an image's times that way.
func atTime(key, text string) (clause.Expression, error) {
	operator, rest, _ := strings.Cut(text, ":")
	at, valid := cloud.ParseTime(text)
	if valid {
		operator = "eq"
	} else {
		at, valid = cloud.ParseTime(rest)
	}
	from := at.UTC().Truncate(time.Second)
	before, after := clause.Lt{Column: key, Value: from}, clause.Gte{Column: key, Value: from.Add(time.Second)}
	notBefore, notAfter := clause.Gte(before), clause.Lt(after)
	sql := map[string]clause.Expression{
		"lt":  before,
		"gt":  after,
		"gte": notBefore,
		"lte": notAfter,
		"eq":  clause.And(notBefore, notAfter),
		"neq": clause.Or(before, after),
	}[operator]
	if !valid || sql == nil {
		return nil, badFilter(key,
			"it must be a time such as 2026-01-02T03:04:05Z, after gt:, gte:, lt:, lte:, eq: or neq:")
	}
	return sql, nil
}

// visibilityCondition selects the images to list, as Glance does. Another project's community image, or a
// shared image that the caller has not accepted, is listed only on request. Otherwise anybody could publish
// an image under a name that others boot by.
func visibilityCondition(caller cloud.Caller, query url.Values) (clause.Expression, error) {
	visibility, status := query.Get("visibility"), cmp.Or(query.Get("member_status"), accepted)
	switch {
	case visibility != "" && visibility != "all" && !slices.Contains(visibilities, visibility):
		return nil, badFilter("visibility", "it must be public, community, shared, private or all")
	case status != "all" && !slices.Contains(memberStatuses, status):
		return nil, badFilter("member_status", "it must be pending, accepted, rejected or all")
	}
	conditions := []clause.Expression{gorm.Expr("TRUE")}
	if visibility != "" && visibility != "all" {
		conditions = append(conditions, clause.Eq{Column: "visibility", Value: visibility})
	}
	if query.Has("id") { // A lookup by id cannot be misled by a name.
		return clause.And(conditions...), nil
	}
	if visibility == "" {
		conditions = append(conditions, gorm.Expr("(visibility <> ? OR project_id = ?)", community, caller.ProjectID))
	}
	if status != "all" && !caller.Admin() {
		conditions = append(conditions, gorm.Expr(
			"(visibility <> ? OR project_id = ? OR id IN (SELECT image_id FROM image_members WHERE project_id = ? AND status = ?))",
			shared,
			caller.ProjectID,
			caller.ProjectID,
			status,
		))
	}
	return clause.And(conditions...), nil
}

// maxFilters is more than any real search needs, and keeps a query within the databases' limits.
const maxFilters = 128

// Search implements Source.
func (c *Catalog) Search(
	ctx context.Context, caller cloud.Caller, _ string, query url.Values, page db.Page,
) ([]catalogdb.Image, bool, error) {
	listed, err := visibilityCondition(caller, query)
	conditions, properties := []clause.Expression{listed}, url.Values{}
	for _, key := range slices.Sorted(maps.Keys(query)) {
		for _, text := range query[key] {
			sql, keyErr := condition(key, text)
			if sql != nil && (text != "" || key == "id") {
				conditions = append(conditions, sql)
				continue
			}
			err = cmp.Or(err, keyErr)
			if !slices.Contains(demand.Images.Filters, key) && !slices.Contains(demand.Images.Options, key) {
				properties.Add(key, text)
			}
		}
	}
	if len(conditions) > maxFilters {
		err = fault.New(fault.Invalid, "A list of images takes at most %d filters.", maxFilters)
	}
	if err != nil {
		return nil, false, err
	}
	scope := func() *gorm.DB { return visible(c.db.Read(ctx), caller) }
	scan := db.Scan[catalogdb.Image]{
		Query:  func() *gorm.DB { return scope().Where(clause.And(conditions...)) },
		Scope:  scope,
		Order:  db.Order{By: "ordinal", Marker: "id", Descending: true},
		Marker: func(i *catalogdb.Image) string { return i.ID },
		Weight: func(i *catalogdb.Image) int { return cloud.SizeOfPairs(i.Properties) + len(strings.Join(i.Tags, "")) },
	}
	if len(properties) > 0 || query.Has("tag") {
		scan.Keep = func(i *catalogdb.Image) bool { return hasAll(i, properties, query["tag"]) }
	}
	return scan.Part(page)
}

func hasAll(image *catalogdb.Image, properties url.Values, tags []string) bool {
	for key, wanted := range properties {
		value, has := image.Properties[key]
		if !has || slices.ContainsFunc(wanted, func(w string) bool { return w != value }) {
			return false
		}
	}
	return !slices.ContainsFunc(tags, func(tag string) bool { return !slices.Contains(image.Tags, tag) })
}
