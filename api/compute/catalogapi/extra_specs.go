package catalogapi

import (
	"net/http"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/internal/demand"
)

func (a *api) listExtraSpecs(r *nova.Request) (rest.Reply, error) {
	f, err := a.flavor(r)
	return rest.OK("extra_specs", nova.Object(f.ExtraSpecs)), err
}

func (a *api) showExtraSpec(r *nova.Request) (rest.Reply, error) {
	f, err := a.flavor(r)
	if err != nil {
		return rest.Reply{}, err
	}
	value, err := flavors.ExtraSpec(&f, r.Var("key"))
	return rest.OK(r.Var("key"), value), err
}

func (a *api) setExtraSpecs(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Specs map[string]rest.Text `json:"extra_specs" is:"required"`
	}](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	return rest.OK("extra_specs", body.Specs), a.storeExtraSpecs(r, body.Specs)
}

func (a *api) setExtraSpec(r *nova.Request) (rest.Reply, error) {
	specs, err := rest.Decode[map[string]rest.Text](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	value, ok := specs[r.Var("key")]
	if !ok || len(specs) != 1 {
		return rest.Reply{}, rest.Invalid(r.Var("key"), "the body must hold this key and no other")
	}
	return rest.OK(r.Var("key"), value), a.storeExtraSpecs(r, specs)
}

func (a *api) storeExtraSpecs(r *nova.Request, given map[string]rest.Text) error {
	specs := make(map[string]string, len(given))
	for key, value := range given {
		specs[key] = string(value)
	}
	if r.Version >= 86 {
		if err := demand.ValidateSpecs(specs); err != nil {
			return err
		}
	}
	return a.Flavors.SetExtraSpecs(r.Context(), r.Caller, r.Var("id"), specs)
}

func (a *api) deleteExtraSpec(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusOK), a.Flavors.DeleteExtraSpec(r.Context(), r.Caller, r.Var("id"), r.Var("key"))
}
