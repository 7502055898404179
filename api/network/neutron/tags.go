package neutron

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

const maxTags = 50

// tagSet checks tags, and returns them sorted with none twice.
func tagSet(tags []string) ([]string, error) {
	tags = slices.Compact(slices.Sorted(slices.Values(tags)))
	if len(tags) > maxTags {
		return nil, rest.Invalid("tags", fmt.Sprintf("there are %d; the limit is %d", len(tags), maxTags))
	}
	for _, tag := range tags {
		if err := cloud.CheckText("a tag", tag, cloud.MaxNameLength); err != nil {
			return nil, err
		} else if tag == "" || strings.Contains(tag, ",") {
			return nil, rest.Invalid("tags", "a tag must not be empty, or have a comma, which parts the tags of a filter")
		}
	}
	return tags, nil
}

// tagFilters decide by how many of the tags that they name a resource has.
var tagFilters = map[string]func(has, named int) bool{
	"tags":         func(has, named int) bool { return has == named },
	"tags-any":     func(has, _ int) bool { return has > 0 },
	"not-tags":     func(has, named int) bool { return has < named },
	"not-tags-any": func(has, _ int) bool { return has == 0 },
}

func hasTags(tags []string, filters url.Values) bool {
	for key, named := range filters {
		has := 0
		for _, tag := range named {
			if slices.Contains(tags, tag) {
				has++
			}
		}
		if !tagFilters[key](has, len(named)) {
			return false
		}
	}
	return true
}

func findTag(r *rest.Request, tags []string) (int, error) {
	at := slices.Index(tags, r.Var("tag"))
	if at < 0 {
		return at, networkdb.Refuse(fault.NotFound, "TagNotFound", "Tag %s could not be found.", r.Var("tag"))
	}
	return at, nil
}

func (h handlers[Row, View]) tagRoutes(path string) []rest.Route {
	one := path + "/{tag:.+}"
	return []rest.Route{
		rest.Get(path, rest.Reader, h.listTags), rest.Put(path, rest.Member, h.replaceTags),
		rest.Delete(path, rest.Member, h.clearTags),
		rest.Get(one, rest.Reader, h.checkTag), rest.Put(one, rest.Member, h.addTag),
		rest.Delete(one, rest.Member, h.removeTag),
	}
}

func (h handlers[Row, View]) listTags(r *rest.Request) (rest.Reply, error) {
	row, err := h.Find(r, h.api.Read(r))
	return rest.OK("tags", List(standardOf(&row).Tags)), err
}

func (h handlers[Row, View]) checkTag(r *rest.Request) (rest.Reply, error) {
	row, err := h.Find(r, h.api.Read(r))
	if err == nil {
		_, err = findTag(r, standardOf(&row).Tags)
	}
	return rest.Empty(http.StatusNoContent), err
}

// editTags answers with the tags if status is 200, and otherwise with no body.
func (h handlers[Row, View]) editTags(
	r *rest.Request, status int, edit func(tags []string) ([]string, error),
) (rest.Reply, error) {
	return h.Change(h.api, r, func(tx *gorm.DB, row *Row) (rest.Reply, error) {
		tags, err := edit(standardOf(row).Tags)
		if err == nil {
			standardOf(row).Tags, err = tagSet(tags)
		}
		if err == nil {
			err = save(tx, row)
		}
		if status == http.StatusOK {
			return rest.OK("tags", List(standardOf(row).Tags)), err
		}
		return rest.Empty(status), err
	})
}

func (h handlers[Row, View]) replaceTags(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Tags []string `json:"tags" is:"required"`
	}](r)
	return h.editTags(r, http.StatusOK, func([]string) ([]string, error) { return body.Tags, err })
}

func (h handlers[Row, View]) clearTags(r *rest.Request) (rest.Reply, error) {
	return h.editTags(r, http.StatusNoContent, func([]string) ([]string, error) { return nil, nil })
}

func (h handlers[Row, View]) addTag(r *rest.Request) (rest.Reply, error) {
	return h.editTags(r, http.StatusCreated, func(tags []string) ([]string, error) {
		return append(tags, r.Var("tag")), nil
	})
}

func (h handlers[Row, View]) removeTag(r *rest.Request) (rest.Reply, error) {
	return h.editTags(r, http.StatusNoContent, func(tags []string) ([]string, error) {
		at, err := findTag(r, tags)
		if err != nil {
			return nil, err
		}
		return slices.Delete(tags, at, at+1), nil
	})
}
