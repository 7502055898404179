package catalogapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/db/catalogdb"
)

type flavorSummary struct {
	nova.SummaryView
	Description nova.Optional[*string] `json:"description,omitzero"`
}

type flavorView struct {
	flavorSummary
	VCPUs int64 `json:"vcpus"`
	RAM   int64 `json:"ram"`
	Disk  int64 `json:"disk"`
	// Swap is a number. Below 2.75, a flavor with no swap shows "" instead of 0.
	Swap       json.RawMessage                  `json:"swap"`
	Ephemeral  int64                            `json:"OS-FLV-EXT-DATA:ephemeral"`
	Disabled   bool                             `json:"OS-FLV-DISABLED:disabled"`
	Public     bool                             `json:"os-flavor-access:is_public"`
	RxTxFactor float64                          `json:"rxtx_factor"`
	ExtraSpecs nova.Optional[map[string]string] `json:"extra_specs,omitzero"`
}

func summariseFlavor(r *nova.Request, f *catalogdb.Flavor) flavorSummary {
	return flavorSummary{
		SummaryView: nova.SummaryView{ID: f.ID, Name: f.Name, Links: r.Links("flavors", f.ID)},
		Description: nova.When(r.Version >= 55, f.Description),
	}
}

func viewFlavor(r *nova.Request, f *catalogdb.Flavor) flavorView {
	swap := strconv.FormatInt(f.SwapMiB, 10)
	if f.SwapMiB == 0 && r.Version < 75 {
		swap = `""`
	}
	return flavorView{
		flavorSummary: summariseFlavor(r, f),
		VCPUs:         f.VCPUs,
		RAM:           f.RAMMiB,
		Disk:          f.RootGiB,
		Swap:          json.RawMessage(swap),
		Ephemeral:     f.EphemeralGiB,
		Public:        f.Public,
		RxTxFactor:    f.RxTxFactor,
		ExtraSpecs:    nova.When(r.Version >= 61, nova.Object(f.ExtraSpecs)),
	}
}

func (a *api) listFlavors(r *nova.Request) (rest.Reply, error) {
	found, next, err := a.findFlavors(r)
	return nova.ListReply("flavors",
		rest.Map(found, func(item *catalogdb.Flavor) flavorSummary { return summariseFlavor(r, item) }), next), err
}

func (a *api) listFlavorDetails(r *nova.Request) (rest.Reply, error) {
	found, next, err := a.findFlavors(r)
	return nova.ListReply("flavors",
		rest.Map(found, func(item *catalogdb.Flavor) flavorView { return viewFlavor(r, item) }), next), err
}

// flavorSorts gives the SQL for each of Nova's sort keys.
var flavorSorts = map[string]string{
	"":             "id",
	"flavorid":     "id",
	"id":           "ordinal",
	"created_at":   "ordinal",
	"name":         "name",
	"description":  "COALESCE(description, '')",
	"vcpus":        "vcpus",
	"memory_mb":    "ram_mib",
	"root_gb":      "root_gib",
	"ephemeral_gb": "ephemeral_gib",
	"swap":         "swap_mib",
	"rxtx_factor":  "rxtx_factor",
	"is_public":    "public",
	"disabled":     "",
	"updated_at":   "",
	"vcpu_weight":  "",
}

func (a *api) findFlavors(r *nova.Request) (found []catalogdb.Flavor, next string, err error) {
	var filter flavors.Filter
	var accessErr, ramErr, diskErr, pageErr, sortErr error
	filter.Access, accessErr = flavorAccess(r)
	filter.MinRAMMiB, ramErr = r.QueryCount("minRam")
	filter.MinDiskGiB, diskErr = r.QueryCount("minDisk")
	filter.Page, pageErr = r.Page()
	filter.Sorting, sortErr = r.Sorting(flavorSorts, "asc")
	filter.Name = r.Query.Get("name")
	if err := cmp.Or(accessErr, ramErr, diskErr, pageErr, sortErr); err != nil {
		return nil, "", err
	}
	found, err = a.Flavors.List(r.Context(), r.Caller, filter)
	return found, nova.NextPage(r, filter.Page, found, func(f *catalogdb.Flavor) string { return f.ID }), err
}

func flavorAccess(r *nova.Request) (flavors.Access, error) {
	if strings.EqualFold(r.Query.Get("is_public"), "none") {
		return flavors.Any, nil
	}
	public, err := r.QueryBool("is_public")
	if r.Query.Has("is_public") && !public {
		return flavors.Private, err
	}
	return flavors.Usable, err
}

func (a *api) flavor(r *nova.Request) (catalogdb.Flavor, error) {
	return flavors.Get(a.DB.Read(r.Context()), r.Caller, r.Var("id"))
}

func (a *api) showFlavor(r *nova.Request) (rest.Reply, error) {
	f, err := a.flavor(r)
	return rest.OK("flavor", viewFlavor(r, &f)), err
}

func (a *api) createFlavor(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Flavor struct {
			ID          *rest.Text  `json:"id"`
			Name        string      `json:"name" is:"required"`
			Description *string     `json:"description" from:"55"`
			VCPUs       rest.Int    `json:"vcpus" is:"required"`
			RAM         rest.Int    `json:"ram" is:"required"`
			Disk        rest.Int    `json:"disk" is:"required"`
			Ephemeral   rest.Int    `json:"OS-FLV-EXT-DATA:ephemeral"`
			Swap        rest.Int    `json:"swap"`
			RxTxFactor  *rest.Float `json:"rxtx_factor"`
			Public      *rest.Bool  `json:"os-flavor-access:is_public"`
		} `json:"flavor" is:"required"`
	}](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	given := body.Flavor
	f := catalogdb.Flavor{
		ID:           string(*cmp.Or(given.ID, new(rest.Text))),
		Name:         given.Name,
		Description:  given.Description,
		VCPUs:        int64(given.VCPUs),
		RAMMiB:       int64(given.RAM),
		RootGiB:      int64(given.Disk),
		EphemeralGiB: int64(given.Ephemeral),
		SwapMiB:      int64(given.Swap),
		RxTxFactor:   float64(*cmp.Or(given.RxTxFactor, new(rest.Float(1)))),
		Public:       bool(*cmp.Or(given.Public, new(rest.Bool(true)))),
	}
	err = a.Flavors.Create(r.Context(), &f)
	r.SetAuditSubject(f.ID)
	return rest.OK("flavor", viewFlavor(r, &f)), err
}

func (a *api) updateFlavor(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Flavor struct {
			Description *string `json:"description" is:"required"`
		} `json:"flavor" is:"required"`
	}](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	f, err := a.Flavors.SetDescription(r.Context(), r.Caller, r.Var("id"), body.Flavor.Description)
	return rest.OK("flavor", viewFlavor(r, &f)), err
}

func (a *api) deleteFlavor(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusAccepted), a.Flavors.Delete(r.Context(), r.Caller, r.Var("id"))
}

func (a *api) listFlavorAccess(r *nova.Request) (rest.Reply, error) {
	type accessView struct {
		FlavorID string `json:"flavor_id"`
		TenantID string `json:"tenant_id"`
	}
	grants, err := a.Flavors.Grants(r.Context(), r.Caller, r.Var("id"))
	return rest.OK("flavor_access",
		rest.Map(grants, func(g *catalogdb.FlavorGrant) accessView { return accessView{r.Var("id"), g.ProjectID} })), err
}

func (a *api) changeFlavorAccess(r *nova.Request) (rest.Reply, error) {
	name, encoded, err := nova.DecodeAction(r)
	if err != nil {
		return rest.Reply{}, err
	}
	args, err := rest.Parse[struct {
		Tenant string `json:"tenant" is:"required,min=1,max=64"`
	}](name, encoded)
	switch {
	case err != nil:
	case name == "addTenantAccess":
		err = a.CheckProject(r, args.Tenant)
		if err == nil {
			err = a.Flavors.Grant(r.Context(), r.Caller, r.Var("id"), args.Tenant)
		}
	case name == "removeTenantAccess":
		err = a.Flavors.Withdraw(r.Context(), r.Caller, r.Var("id"), args.Tenant)
	default:
		err = nova.NoSuchAction(name, "addTenantAccess and removeTenantAccess")
	}
	if err != nil {
		return rest.Reply{}, err
	}
	return a.listFlavorAccess(r)
}
