package volume

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/internal/cloud"
)

func (a *api) quotaRoutes() []rest.Route {
	return []rest.Route{
		rest.Get("/limits", rest.Reader, a.showLimits),
		rest.Get("/os-quota-sets/{id}", rest.Reader, a.showQuotas),
		rest.Get("/os-quota-sets/{id}/defaults", rest.Reader, a.showDefaultQuotas),
		rest.Put("/os-quota-sets/{id}", rest.Admin, a.updateQuotas),
		rest.Delete("/os-quota-sets/{id}", rest.Admin, a.resetQuotas),
		rest.Get("/os-quota-class-sets/{id}", rest.Admin, a.showQuotaClass),
		rest.Put("/os-quota-class-sets/{id}", rest.Admin, a.updateQuotaClass),
	}
}

const (
	quotaSetKey   = "quota_set"
	quotaClassKey = "quota_class_set"
)

// quotaNames maps Cinder's names to Ferry's. The last three limit things that Ferry never makes.
var quotaNames = map[string]quotas.Resource{
	"volumes": quotas.Volumes, "snapshots": quotas.VolumeSnapshots, "gigabytes": quotas.VolumeGiB,
	"per_volume_gigabytes": quotas.PerVolumeGiB,
	"backups":              "volume_backups", "backup_gigabytes": "volume_backup_gigabytes", "groups": "volume_groups",
}

// quotaKeys adds to quotaNames the quotas of each type that the caller may use, such as volumes_local.
func (a *api) quotaKeys(r *rest.Request) (map[string]quotas.Resource, error) {
	types, err := volumes.Types(a.read(r), r.Caller)
	keys := maps.Clone(quotaNames)
	for name, resource := range quotaNames {
		if slices.Contains(quotas.ByType, resource) {
			for _, t := range types {
				keys[name+"_"+t.Name] = quotas.OfType(resource, t.ID)
			}
		}
	}
	return keys, err
}

// quotaReply renders one value for each resource, and adds the key "id" unless id is empty.
func quotaReply[Value any](
	a *api, r *rest.Request, key, id string, h quotas.Holder, value func(_ quotas.Resource, limit int64) Value,
) (rest.Reply, error) {
	keys, keysErr := a.quotaKeys(r)
	limits, err := quotas.Limits(a.read(r), h)
	view := map[string]json.RawMessage{}
	if id != "" {
		view["id"], _ = json.Marshal(id)
	}
	for name, resource := range keys {
		view[name], _ = json.Marshal(value(resource, limits.Limit(resource)))
	}
	return rest.OK(key, view), cmp.Or(keysErr, err)
}

func (a *api) limitsReply(r *rest.Request, key, id string, h quotas.Holder) (rest.Reply, error) {
	return quotaReply(a, r, key, id, h, func(_ quotas.Resource, limit int64) int64 { return limit })
}

func (a *api) showQuotas(r *rest.Request) (rest.Reply, error) {
	h := quotas.Holder{ProjectID: r.Var("id")}
	withUsage, err := r.QueryBool("usage")
	if err := cmp.Or(a.checkProject(r, h.ProjectID), err, r.OnlyQuery("usage")); err != nil {
		return rest.Reply{}, err
	} else if !withUsage {
		return a.limitsReply(r, quotaSetKey, h.ProjectID, h)
	}
	type usage struct {
		Limit    int64 `json:"limit"`
		InUse    int64 `json:"in_use"`
		Reserved int64 `json:"reserved"`
	}
	used, err := quotas.CountVolumes(a.read(r), h.ProjectID)
	if err != nil {
		return rest.Reply{}, err
	}
	return quotaReply(a, r, quotaSetKey, h.ProjectID, h,
		func(resource quotas.Resource, limit int64) usage { return usage{Limit: limit, InUse: used[resource]} })
}

func (a *api) showDefaultQuotas(r *rest.Request) (rest.Reply, error) {
	return a.limitsReply(r, quotaSetKey, r.Var("id"), quotas.Holder{Class: quotas.DefaultClass})
}

// decodeLimits reads the limits under key. Clients repeat there whose limits they are, which the path decides.
func (a *api) decodeLimits(r *rest.Request, key string) (quotas.Amounts, error) {
	body, bodyErr := rest.Decode[map[string]map[string]json.RawMessage](r)
	keys, err := a.quotaKeys(r)
	if err := cmp.Or(bodyErr, err); err != nil {
		return nil, err
	} else if body[key] == nil || len(body) != 1 {
		return nil, rest.Invalid(key, "it is required, and must be the only key")
	}
	limits := quotas.Amounts{}
	for _, name := range slices.Sorted(maps.Keys(body[key])) {
		limit, err := rest.Parse[rest.Int](key+"."+name, body[key][name])
		switch {
		case name == "tenant_id" || name == "id" || name == "class_name":
			continue
		case keys[name] == "":
			return nil, rest.Invalid(key+"."+name, "there is no such quota")
		case err != nil:
			return nil, err
		case limit < quotas.Unlimited || limit > math.MaxInt32:
			return nil, rest.Invalid(key+"."+name, "it must be between 0 and 2147483647, or -1 for no limit")
		}
		limits[keys[name]] = int64(limit)
	}
	return limits, nil
}

// updateQuotas accepts a limit below what is in use unless skip_validation is false, as Cinder's clients expect.
func (a *api) updateQuotas(r *rest.Request) (rest.Reply, error) {
	h := quotas.Holder{ProjectID: r.Var("id")}
	limits, limitsErr := a.decodeLimits(r, quotaSetKey)
	skip, err := r.QueryBool("skip_validation")
	if err = cmp.Or(a.checkProject(r, h.ProjectID), limitsErr, err); err == nil {
		force := skip || !r.Query.Has("skip_validation")
		err = a.db.Tx(r.Context(), func(tx *gorm.DB) error { return quotas.Set(tx, h, limits, force) })
	}
	if err != nil {
		return rest.Reply{}, err
	}
	return a.limitsReply(r, quotaSetKey, "", h)
}

func (a *api) resetQuotas(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusOK),
		a.db.Tx(r.Context(), func(tx *gorm.DB) error { return quotas.ResetVolumes(tx, r.Var("id")) })
}

func (a *api) showQuotaClass(r *rest.Request) (rest.Reply, error) {
	return a.limitsReply(r, quotaClassKey, r.Var("id"), quotas.Holder{Class: r.Var("id")})
}

func (a *api) updateQuotaClass(r *rest.Request) (rest.Reply, error) {
	h := quotas.Holder{Class: r.Var("id")}
	limits, err := a.decodeLimits(r, quotaClassKey)
	if err = cmp.Or(err, cloud.CheckName("the class's name", h.Class)); err == nil {
		err = a.db.Tx(r.Context(), func(tx *gorm.DB) error { return quotas.Store(tx, h, limits) })
	}
	if err != nil {
		return rest.Reply{}, err
	}
	return a.limitsReply(r, quotaClassKey, "", h)
}

func (a *api) showLimits(r *rest.Request) (rest.Reply, error) {
	project := cmp.Or(r.Query.Get("project_id"), r.Query.Get("tenant_id"), r.Caller.ProjectID)
	if err := cmp.Or(a.checkProject(r, project), r.OnlyQuery("project_id", "tenant_id")); err != nil {
		return rest.Reply{}, err
	}
	limits, limitsErr := quotas.Limits(a.read(r), quotas.Holder{ProjectID: project})
	used, err := quotas.CountVolumes(a.read(r), project)
	absolute := map[string]int64{}
	for name, keys := range map[string][2]string{
		"volumes":          {"maxTotalVolumes", "totalVolumesUsed"},
		"snapshots":        {"maxTotalSnapshots", "totalSnapshotsUsed"},
		"gigabytes":        {"maxTotalVolumeGigabytes", "totalGigabytesUsed"},
		"backups":          {"maxTotalBackups", "totalBackupsUsed"},
		"backup_gigabytes": {"maxTotalBackupGigabytes", "totalBackupGigabytesUsed"},
	} {
		absolute[keys[0]], absolute[keys[1]] = limits[quotaNames[name]], used[quotaNames[name]]
	}
	return rest.OK("limits", struct {
		Absolute map[string]int64 `json:"absolute"`
		Rate     [0]struct{}      `json:"rate"`
	}{Absolute: absolute}), cmp.Or(limitsErr, err)
}
