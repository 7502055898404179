package ferry

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/groups"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/client"
)

// quotaHolder returns whose quotas the path names. The ID "default" means the quota class that applies to
// projects with no limits of their own.
func (a *api) quotaHolder(r *rest.Request) (quotas.Holder, error) {
	project := r.Var("id")
	if project == quotas.DefaultClass {
		return quotas.Holder{Class: project}, nil
	}
	return quotas.Holder{ProjectID: project}, a.checkProject(r, project)
}

func (a *api) showQuotas(r *rest.Request) (rest.Reply, error) {
	h, err := a.quotaHolder(r)
	if err != nil {
		return rest.Reply{}, err
	}
	read := a.db.Read(r.Context())
	limits, err := quotas.Limits(read, h)
	var usage quotas.Usage
	if h.Class == "" && err == nil {
		usage, err = quotas.CountAll(read, h)
		if err == nil {
			usage.InUse[quotas.Groups], err = groups.Count(read, h.ProjectID)
		}
	}
	return rest.OK("quotas", rest.Map(quotas.Enforced, func(resource *quotas.Resource) client.Quota {
		quota := client.Quota{Resource: string(*resource), Limit: limits[*resource]}
		if _, counted := usage.InUse[*resource]; counted {
			quota.Used = new(usage.Total(*resource))
		}
		return quota
	})), err
}

func (a *api) setQuotas(r *rest.Request) (rest.Reply, error) {
	h, holderErr := a.quotaHolder(r)
	change, err := rest.Decode[client.QuotaChange](r)
	limits := quotas.Amounts{}
	for _, key := range slices.Sorted(maps.Keys(change.Limits)) {
		limit := change.Limits[key]
		limits[quotas.Resource(key)] = limit
		if !slices.Contains(quotas.Enforced, quotas.Resource(key)) {
			err = cmp.Or(err, rest.Invalid("limits."+key, "there is no such quota"))
		} else if limit < quotas.Unlimited || limit > math.MaxInt32 {
			err = cmp.Or(err, rest.Invalid("limits."+key, "it must be between 0 and 2147483647, or -1 for no limit"))
		}
	}
	if err := cmp.Or(holderErr, err); err != nil {
		return rest.Reply{}, err
	}
	return rest.Empty(http.StatusNoContent), a.db.Tx(r.Context(), func(tx *gorm.DB) error {
		if h.Class != "" {
			return quotas.Store(tx, h, limits)
		}
		return quotas.Set(tx, h, limits, change.Force)
	})
}
