package volume

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/fault"
)

func (a *api) typeRoutes() []rest.Route {
	return []rest.Route{
		rest.Get("/types", rest.Reader, a.listTypes),
		rest.Post("/types", rest.Admin, a.createType),
		rest.Get("/types/{id}", rest.Reader, a.showType),
		rest.Put("/types/{id}", rest.Admin, a.updateType),
		rest.Delete("/types/{id}", rest.Admin, a.deleteType),
		rest.Get("/types/{id}/extra_specs", rest.Reader, a.listSpecs),
		rest.Post("/types/{id}/extra_specs", rest.Admin, a.addSpecs),
		rest.Get("/types/{id}/extra_specs/{key:.+}", rest.Reader, a.showSpec),
		rest.Put("/types/{id}/extra_specs/{key:.+}", rest.Admin, a.setSpec),
		rest.Delete("/types/{id}/extra_specs/{key:.+}", rest.Admin, a.deleteSpec),
		rest.Get("/types/{id}/os-volume-type-access", rest.Admin, a.listAccess),
		rest.Post("/types/{id}/action", rest.Admin, dispatch(map[string]action{
			"addProjectAccess":    actionOf(rest.Admin, a.setAccess(true)),
			"removeProjectAccess": actionOf(rest.Admin, a.setAccess(false)),
		})),
	}
}

type typeView struct {
	ID          string                 `json:"id"`
	Name        string                 `json:"name"`
	Description *string                `json:"description"`
	Public      bool                   `json:"is_public"`
	ExtraSpecs  map[string]string      `json:"extra_specs"`
	Access      nova.Optional[bool]    `json:"os-volume-type-access:is_public,omitzero"`
	QoS         nova.Optional[*string] `json:"qos_specs_id,omitzero"`
}

// specsFor shows an owner only which backend a type names.
func specsFor(r *rest.Request, t *volumedb.Type) map[string]string {
	specs := volumes.With(t.ExtraSpecs, nil)
	maps.DeleteFunc(specs, func(key, _ string) bool { return key != volumes.BackendSpec && !r.Caller.Admin() })
	return specs
}

// viewType leaves out the keys that Cinder leaves out of the replies to a create and an update.
func viewType(r *rest.Request, t *volumedb.Type) typeView {
	return typeView{
		ID: t.ID, Name: t.Name, Description: t.Description, Public: t.Public, ExtraSpecs: specsFor(r, t),
		Access: nova.When(r.Method != http.MethodPut, t.Public),
		QoS:    nova.When(r.Method == http.MethodGet && r.Caller.Admin(), nova.Null),
	}
}

func (a *api) volumeType(r *rest.Request) (volumedb.Type, error) {
	if r.Var("id") == "default" {
		return volumes.GetType(a.read(r), r.Caller, "")
	}
	return volumes.GetType(a.read(r), r.Caller, r.Var("id"))
}

// sortTypes orders types, which come oldest first, by the first sort key.
func sortTypes(r *rest.Request, types []volumedb.Type) error {
	splitErr := splitSort(r)
	sorting, err := r.Sorting(map[string]string{"": "age", "created_at": "age", "name": "name", "id": "id"}, "desc")
	if err := cmp.Or(splitErr, err); err != nil || len(sorting) == 0 {
		return err
	}
	slices.SortStableFunc(types, func(a, b volumedb.Type) int {
		return map[string]int{"name": cmp.Compare(a.Name, b.Name), "id": cmp.Compare(a.ID, b.ID)}[sorting[0].SQL]
	})
	if sorting[0].Descending {
		slices.Reverse(types)
	}
	return nil
}

func (a *api) listTypes(r *rest.Request) (rest.Reply, error) {
	if strings.EqualFold(r.Query.Get("is_public"), "none") {
		r.Query.Del("is_public")
	}
	public, err := r.QueryBool("is_public")
	err = cmp.Or(err, r.WaitAsHeavy(),
		r.OnlyQuery(strings.Fields("is_public name all_tenants limit marker offset sort sort_key sort_dir")...))
	if err != nil {
		return rest.Reply{}, err
	}
	types, err := volumes.Types(a.read(r), r.Caller)
	if err := cmp.Or(err, sortTypes(r, types)); err != nil {
		return rest.Reply{}, err
	}
	types = slices.DeleteFunc(types, func(t volumedb.Type) bool {
		return r.Query.Has("is_public") && t.Public != public || t.Name != cmp.Or(r.Query.Get("name"), t.Name)
	})
	types, err = pageOf(r, types, func(t volumedb.Type) string { return t.ID })
	return rest.OK("volume_types", rest.Map(types, func(t *volumedb.Type) typeView { return viewType(r, t) })), err
}

func (a *api) showType(r *rest.Request) (rest.Reply, error) {
	t, err := a.volumeType(r)
	return rest.OK("volume_type", viewType(r, &t)), err
}

func (a *api) createType(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Type struct {
			Name        string            `json:"name" is:"required"`
			Description *string           `json:"description"`
			ExtraSpecs  map[string]string `json:"extra_specs"`
			Access      *rest.Bool        `json:"os-volume-type-access:is_public"`
			Public      *rest.Bool        `json:"is_public"`
		} `json:"volume_type" is:"required"`
	}](r)
	if err != nil {
		return rest.Reply{}, err
	}
	t := volumedb.Type{
		Name: body.Type.Name, Description: body.Type.Description, ExtraSpecs: body.Type.ExtraSpecs,
		Public: bool(*cmp.Or(body.Type.Access, body.Type.Public, new(rest.Bool(true)))),
	}
	if err := volumes.CreateType(r.Context(), a.db, &t); err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(t.ID)
	return rest.OK("volume_type", viewType(r, &t)), nil
}

func (a *api) editType(r *rest.Request, change func(*volumedb.Type) error) (volumedb.Type, error) {
	return volumes.EditType(r.Context(), a.db, r.Caller, r.Var("id"), change)
}

// updateType leaves alone what is null, since Cinder's client sends that for what it does not change.
func (a *api) updateType(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Type struct {
			Name        *string    `json:"name"`
			Description *string    `json:"description"`
			Public      *rest.Bool `json:"is_public"`
		} `json:"volume_type" is:"required"`
	}](r)
	if err != nil {
		return rest.Reply{}, err
	}
	t, err := a.editType(r, func(t *volumedb.Type) error {
		t.Name, t.Description = *cmp.Or(body.Type.Name, &t.Name), cmp.Or(body.Type.Description, t.Description)
		t.Public = bool(*cmp.Or(body.Type.Public, new(rest.Bool(t.Public))))
		return nil
	})
	return rest.OK("volume_type", viewType(r, &t)), err
}

func (a *api) deleteType(r *rest.Request) (rest.Reply, error) {
	return accepted, volumes.DeleteType(r.Context(), a.db, r.Caller, r.Var("id"))
}

func (a *api) listSpecs(r *rest.Request) (rest.Reply, error) {
	t, err := a.volumeType(r)
	return rest.OK("extra_specs", specsFor(r, &t)), err
}

func (a *api) showSpec(r *rest.Request) (rest.Reply, error) {
	t, err := a.volumeType(r)
	value, itemErr := item(specsFor(r, &t), r.Var("key"))
	return rest.OK(r.Var("key"), value), cmp.Or(err, itemErr)
}

func (a *api) storeSpecs(r *rest.Request, specs map[string]string) error {
	_, err := a.editType(r, func(t *volumedb.Type) error {
		maps.Copy(t.ExtraSpecs, specs)
		return nil
	})
	return err
}

func (a *api) addSpecs(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Specs map[string]string `json:"extra_specs" is:"required"`
	}](r)
	if err != nil {
		return rest.Reply{}, err
	}
	return rest.OK("extra_specs", body.Specs), a.storeSpecs(r, body.Specs)
}

func (a *api) setSpec(r *rest.Request) (rest.Reply, error) {
	spec, err := rest.Decode[map[string]string](r)
	if err := cmp.Or(err, checkOneItem(r, "the body", spec)); err != nil {
		return rest.Reply{}, err
	}
	return rest.Reply{Status: http.StatusOK, Body: spec}, a.storeSpecs(r, spec)
}

func (a *api) deleteSpec(r *rest.Request) (rest.Reply, error) {
	_, err := a.editType(r, func(t *volumedb.Type) error { return deleteItem(t.ExtraSpecs, r.Var("key")) })
	return accepted, err
}

func (a *api) listAccess(r *rest.Request) (rest.Reply, error) {
	type view struct {
		TypeID    string `json:"volume_type_id"`
		ProjectID string `json:"project_id"`
	}
	granted, err := volumes.Access(a.read(r), r.Caller, r.Var("id"))
	return rest.OK("volume_type_access", rest.Map(granted, func(g *volumedb.TypeAccess) view { return view(*g) })), err
}

type accessArgs struct {
	Project string `json:"project" is:"required,min=1,max=64"`
}

func (a *api) setAccess(allowed bool) func(*rest.Request, accessArgs) (rest.Reply, error) {
	return func(r *rest.Request, args accessArgs) (rest.Reply, error) {
		if allowed {
			if err := a.checkProject(r, args.Project); err != nil {
				return rest.Reply{}, fault.AsInvalid(err)
			}
		}
		return accepted, volumes.SetAccess(r.Context(), a.db, r.Caller, r.Var("id"), args.Project, allowed)
	}
}
