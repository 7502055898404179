package neutron

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// maxBulk is how many resources one request may make.
const maxBulk = 500

// Resource is a kind of thing in the API. Row embeds networkdb.Resource, and View embeds Standard.
type Resource[Row, View any] struct {
	// Name is the key of one in a body, such as "security_group". The plural and the path follow from it.
	Name string
	// Visible narrows a query to the rows that the caller may see. If it is nil, those are the caller's project's.
	Visible func(read *gorm.DB, caller cloud.Caller) *gorm.DB
	// Get finds a row that the caller may see. If it is nil, Visible is used.
	Get func(read *gorm.DB, caller cloud.Caller, id string) (Row, error)
	// Views renders rows, at most a thousand at a time.
	Views func(r *rest.Request, read *gorm.DB, rows []Row) ([]View, error)

	// Columns gives the SQL of text attributes besides the standard ones, and Flags that of boolean ones. A list
	// filters and sorts by them in the database. It filters by any other attribute after rendering.
	Columns, Flags map[string]string
	// Filters are the query parameters that need SQL of their own.
	Filters map[string]Filter
	// Sieve finishes the work of a Filter that could only narrow the search. It returns nil if a request has none.
	Sieve func(r *rest.Request) func(*View) bool
	// Order replaces the order of creation, in a table with no ordinal.
	Order []db.SortKey
	// SkipsUnknownFilters is for a list to which clients send parameters that Neutron ignores.
	SkipsUnknownFilters bool
	// BeforeList, if set, runs before each list.
	BeforeList func(r *rest.Request) error

	// Create is made by Creating, and Update by Updating. Without them, or without Delete, there is no such route.
	Create Creator[Row]
	Update Updater[Row]
	Delete func(r *rest.Request, tx *gorm.DB, row *Row) error
	// MayChange refuses an update, a deletion or a change of tags. If it is nil, the row's project may do those.
	MayChange func(r *rest.Request, tx *gorm.DB, row *Row) error
}

// Creator decodes one resource of a request, and returns the function that stores it.
type Creator[Row any] func(
	a *API, r *rest.Request, field string, data json.RawMessage,
) (func(*gorm.DB) (Row, error), error)

// Creating makes a Creator. create runs under networkdb.Lock, and is given the new row's standard columns.
func Creating[Body interface{ standard() New }, Row any](
	create func(r *rest.Request, tx *gorm.DB, standard networkdb.Resource, body Body) (Row, error),
) Creator[Row] {
	return func(a *API, r *rest.Request, field string, data json.RawMessage) (func(*gorm.DB) (Row, error), error) {
		body, err := rest.Parse[Body](field, data)
		if err != nil {
			return nil, err
		}
		standard, err := body.standard().resource(a, r)
		return func(tx *gorm.DB) (Row, error) { return create(r, tx, standard, body) }, err
	}
}

// Updater decodes a change, and returns the function that makes it.
type Updater[Row any] func(r *rest.Request, field string, data json.RawMessage) (func(*gorm.DB, *Row) error, error)

// Updating makes an Updater. update runs under networkdb.Lock, on a row that already has its new name and description.
// It writes the row with networkdb.Save, or leaves that to the caller if it changes no other column.
func Updating[Body interface {
	apply(*networkdb.Resource) error
}, Row any](
	update func(r *rest.Request, tx *gorm.DB, row *Row, body Body) error,
) Updater[Row] {
	return func(r *rest.Request, field string, data json.RawMessage) (func(*gorm.DB, *Row) error, error) {
		body, err := rest.Parse[Body](field, data)
		return func(tx *gorm.DB, row *Row) error {
			revision := standardOf(row).Revision
			if err := body.apply(standardOf(row)); err != nil {
				return err
			}
			if err := update(r, tx, row, body); err != nil || standardOf(row).Revision != revision {
				return err
			}
			return save(tx, row)
		}, err
	}
}

func standardOf[Row any](row *Row) *networkdb.Resource { return any(row).(networkdb.Row).Standard() }
func save[Row any](tx *gorm.DB, row *Row) error        { return networkdb.Save(tx, any(row).(networkdb.Row)) }

// Path is that of the resource's list, without Prefix.
func (k *Resource[Row, View]) Path() string {
	return Root + "/" + strings.ReplaceAll(k.Name, "_", "-") + "s"
}

// Routes returns the resource's routes, with those of its tags.
func (k *Resource[Row, View]) Routes(a *API) []rest.Route {
	h, one := handlers[Row, View]{k, a}, k.Path()+"/{id}"
	routes := []rest.Route{rest.Get(k.Path(), rest.Reader, h.list), rest.Get(one, rest.Reader, h.show)}
	if k.Create != nil {
		routes = append(routes, rest.Post(k.Path(), rest.Member, h.create))
	}
	if k.Update != nil {
		routes = append(routes, rest.Put(one, rest.Member, h.update))
	}
	if k.Delete != nil {
		routes = append(routes, rest.Delete(one, rest.Member, h.remove))
	}
	return append(routes, h.tagRoutes(one+"/tags")...)
}

func (k *Resource[Row, View]) visible(read *gorm.DB, caller cloud.Caller) *gorm.DB {
	if k.Visible != nil {
		return k.Visible(read, caller)
	} else if caller.Admin() {
		return read
	}
	return read.Where("project_id = ?", caller.ProjectID)
}

// Find returns the row that the request's path names.
func (k *Resource[Row, View]) Find(r *rest.Request, read *gorm.DB) (Row, error) {
	id := r.Var("id")
	if k.Get != nil {
		return k.Get(read, r.Caller, id)
	}
	return db.One[Row](k.visible(read, r.Caller).Where("id = ?", id),
		fault.New(fault.NotFound, "The %s %s could not be found.", k.noun(), id))
}

func (k *Resource[Row, View]) noun() string { return strings.ReplaceAll(k.Name, "_", " ") }

// Reply renders one row.
func (k *Resource[Row, View]) Reply(r *rest.Request, read *gorm.DB, row Row) (rest.Reply, error) {
	views, err := k.Views(r, read, []Row{row})
	if err != nil {
		return rest.Reply{}, err
	} else if fields := fieldsOf(r); fields != nil {
		return rest.OK(k.Name, attributesOf(views[0]).only(fields)), nil
	}
	return rest.OK(k.Name, views[0]), nil
}

// Change runs fn under networkdb.Lock on the row that the request's path names, if the caller may change that and
// its revision is one that If-Match names. It returns the reply that fn does.
func (k *Resource[Row, View]) Change(
	a *API, r *rest.Request, fn func(tx *gorm.DB, row *Row) (rest.Reply, error),
) (reply rest.Reply, err error) {
	err = a.Change(r.Context(), func(tx *gorm.DB) error {
		row, err := k.Find(r, tx)
		if err != nil {
			return err
		}
		if k.MayChange != nil {
			err = k.MayChange(r, tx, &row)
		} else {
			err = OnlyOwner(r, standardOf(&row))
		}
		if err := cmp.Or(err, checkRevision(r, standardOf(&row))); err != nil {
			return err
		}
		reply, err = fn(tx, &row)
		return err
	})
	if refusal, named := errors.AsType[*networkdb.Refusal](err); named && refusal.Type == staleRevision {
		const status = http.StatusPreconditionFailed
		return rest.Reply{Status: status, Body: ErrorBody(status, err.Error(), err)}, nil
	}
	return reply, err
}

// OnlyOwner refuses a caller who can see a resource, but is not in its project.
func OnlyOwner(r *rest.Request, row *networkdb.Resource) error {
	if row.OwnedBy(r.Caller) {
		return nil
	}
	return networkdb.Refuse(fault.Forbidden, "PolicyNotAuthorized",
		"Policy doesn't allow this request: %s does not belong to your project.", row.ID)
}

const staleRevision = "RevisionNumberConstraintFailed"

func checkRevision(r *rest.Request, row *networkdb.Resource) error {
	condition := r.Header.Get("If-Match")
	if condition == "" {
		return nil
	}
	number, named := strings.CutPrefix(condition, "revision_number=")
	wanted, err := strconv.ParseInt(number, 10, 64)
	if !named || err != nil {
		return fault.New(fault.Invalid, "If-Match must look like revision_number=3.")
	} else if wanted != row.Revision {
		return networkdb.Refuse(fault.Conflict, staleRevision,
			"Constrained to %d, but current revision is %d.", wanted, row.Revision)
	}
	return nil
}

type handlers[Row, View any] struct {
	*Resource[Row, View]
	api *API
}

// show honours a list's filters too, because clients send them when they look for a name or an id.
func (h handlers[Row, View]) show(r *rest.Request) (rest.Reply, error) {
	s, searchErr := h.parseSearch(r)
	row, err := h.Find(r, h.api.Read(r))
	if err := cmp.Or(err, searchErr); err != nil {
		return rest.Reply{}, err
	}
	if len(s.inSQL)+len(s.onRows)+len(s.onViews) > 0 {
		s.inSQL = append(s.inSQL, func(query *gorm.DB) (*gorm.DB, error) { return query.Where("id = ?", r.Var("id")), nil })
		if views, _, err := h.find(r, s, db.Page{}, db.Order{By: "id"}); err != nil {
			return rest.Reply{}, err
		} else if len(views) == 0 {
			return rest.Reply{}, fault.New(fault.NotFound, "The %s %s does not match the query.", h.noun(), r.Var("id"))
		}
	}
	return h.Reply(r, h.api.Read(r), row)
}

// unwrap returns the only key of a request's body, which must be one of those given, and its value.
func unwrap(r *rest.Request, keys ...string) (string, json.RawMessage, error) {
	body, err := rest.Decode[map[string]json.RawMessage](r)
	for _, key := range keys {
		if value := body[key]; value != nil && string(value) != "null" && len(body) == 1 {
			return key, value, nil
		}
	}
	return "", nil, cmp.Or(err,
		error(fault.New(fault.Invalid, "The request body must have only the key %s.", strings.Join(keys, " or "))))
}

// create makes all the resources of a request, or none.
func (h handlers[Row, View]) create(r *rest.Request) (reply rest.Reply, err error) {
	key, data, err := unwrap(r, h.Name, h.Name+"s")
	items := []json.RawMessage{data}
	if err == nil && key != h.Name {
		items, err = rest.Parse[[]json.RawMessage](key, data)
	}
	if err != nil {
		return reply, err
	} else if len(items) == 0 || len(items) > maxBulk {
		return reply, rest.Invalid(key, fmt.Sprintf("it has %d items, and must have 1 to %d", len(items), maxBulk))
	}
	stores := make([]func(*gorm.DB) (Row, error), len(items))
	for i, item := range items {
		if stores[i], err = h.Create(h.api, r, h.Name, item); err != nil {
			return reply, err
		}
	}
	rows := make([]Row, len(items))
	err = h.api.Change(r.Context(), func(tx *gorm.DB) (err error) {
		for i, store := range stores {
			if rows[i], err = store(tx); err != nil {
				return err
			}
		}
		if key == h.Name {
			reply, err = h.Reply(r, tx, rows[0])
			return err
		}
		views, err := h.Views(r, tx, rows)
		reply = rest.OK(key, views)
		return err
	})
	if err == nil {
		r.SetAuditSubject(standardOf(&rows[0]).ID)
	}
	return reply.WithStatus(http.StatusCreated), err
}

func (h handlers[Row, View]) update(r *rest.Request) (rest.Reply, error) {
	_, data, err := unwrap(r, h.Name)
	if err != nil {
		return rest.Reply{}, err
	}
	change, err := h.Update(r, h.Name, data)
	if err != nil {
		return rest.Reply{}, err
	}
	return h.Change(h.api, r, func(tx *gorm.DB, row *Row) (rest.Reply, error) {
		if err := change(tx, row); err != nil {
			return rest.Reply{}, err
		}
		return h.Reply(r, tx, *row)
	})
}

func (h handlers[Row, View]) remove(r *rest.Request) (rest.Reply, error) {
	return h.Change(h.api, r, func(tx *gorm.DB, row *Row) (rest.Reply, error) {
		return rest.Empty(http.StatusNoContent), h.Delete(r, tx, row)
	})
}
