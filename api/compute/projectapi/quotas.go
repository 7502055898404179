package projectapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/groups"
	"github.com/ferry/ferry/catalog/keypairs"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/internal/cloud"
)

// quotaKeys lists the resources that a quota set, or a quota class, has at the request's microversion.
func quotaKeys(r *nova.Request, class bool) []quotas.Resource {
	keys := []quotas.Resource{quotas.Instances, quotas.Cores, quotas.RAM, quotas.MetadataItems, quotas.KeyPairs}
	if !class || r.Version >= 50 {
		keys = append(keys, quotas.Groups, quotas.GroupMembers)
	}
	if r.Version < 36 || class && r.Version < 50 {
		keys = append(keys, "fixed_ips", quotas.FloatingIPs, quotas.SecurityGroups, quotas.SecurityGroupRules)
	}
	if r.Version < 57 {
		keys = append(keys, "injected_files", "injected_file_content_bytes", "injected_file_path_bytes")
	}
	return keys
}

// quotaView renders one value for each resource, and adds the key "id" unless id is empty.
func quotaView[Value any](
	id string, keys []quotas.Resource, value func(quotas.Resource) Value,
) map[quotas.Resource]json.RawMessage {
	view := map[quotas.Resource]json.RawMessage{}
	if id != "" {
		view["id"], _ = json.Marshal(id)
	}
	for _, key := range keys {
		view[key], _ = json.Marshal(value(key))
	}
	return view
}

func (a *api) limitsReply(r *nova.Request, key, id string, h quotas.Holder) (rest.Reply, error) {
	limits, err := quotas.Limits(a.DB.Read(r.Context()), h)
	return rest.OK(key,
		quotaView(id, quotaKeys(r, key == quotaClassKey), func(k quotas.Resource) int64 { return limits[k] })), err
}

const (
	quotaSetKey   = "quota_set"
	quotaClassKey = "quota_class_set"
)

func namedHolder(r *nova.Request) (quotas.Holder, error) {
	h := quotas.Holder{ProjectID: r.Var("id"), UserID: r.Query.Get("user_id")}
	return h, cmp.Or(r.OnlyQuery("user_id"), cloud.CheckText("user_id", h.UserID, 64))
}

func (a *api) quotaHolder(r *nova.Request) (quotas.Holder, error) {
	h, err := namedHolder(r)
	return h, cmp.Or(a.CheckProject(r, h.ProjectID), err)
}

func (a *api) showQuotas(r *nova.Request) (rest.Reply, error) {
	h, err := a.quotaHolder(r)
	if err != nil {
		return rest.Reply{}, err
	}
	return a.limitsReply(r, quotaSetKey, h.ProjectID, h)
}

func (a *api) showDefaultQuotas(r *nova.Request) (rest.Reply, error) {
	return a.limitsReply(r, quotaSetKey, r.Var("id"), quotas.Holder{Class: quotas.DefaultClass})
}

func (a *api) usage(r *nova.Request, h quotas.Holder) (quotas.Amounts, quotas.Usage, error) {
	read := a.DB.Read(r.Context())
	limits, limitsErr := quotas.Limits(read, h)
	usage, usageErr := quotas.Count(read, h)
	var groupsErr, keysErr error
	usage.InUse[quotas.Groups], groupsErr = groups.Count(read, h.ProjectID)
	usage.InUse[quotas.KeyPairs], keysErr = keypairs.Count(read, h.UserID)
	var networksErr error
	if slices.Contains(quotaKeys(r, false), quotas.FloatingIPs) {
		var used quotas.Amounts
		used, networksErr = quotas.CountNetworks(read, h.ProjectID)
		maps.Copy(usage.InUse, used)
	}
	return limits, usage, cmp.Or(limitsErr, usageErr, groupsErr, keysErr, networksErr)
}

func (a *api) showQuotaDetail(r *nova.Request) (rest.Reply, error) {
	type detail struct {
		Limit    int64 `json:"limit"`
		InUse    int64 `json:"in_use"`
		Reserved int64 `json:"reserved"`
	}
	h, err := a.quotaHolder(r)
	if err != nil {
		return rest.Reply{}, err
	}
	limits, usage, err := a.usage(r, h)
	return rest.OK(quotaSetKey, quotaView(h.ProjectID, quotaKeys(r, false), func(k quotas.Resource) detail {
		return detail{limits[k], usage.InUse[k], usage.Reserved[k]}
	})), err
}

func parseLimits(
	field string, given map[quotas.Resource]json.RawMessage, keys []quotas.Resource,
) (quotas.Amounts, error) {
	limits := quotas.Amounts{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		path := field + "." + string(key)
		limit, err := rest.Parse[rest.Int](path, given[key])
		switch {
		case !slices.Contains(keys, key):
			return nil, rest.Invalid(path, "there is no such quota in this microversion")
		case err != nil:
			return nil, err
		case limit < quotas.Unlimited || limit > math.MaxInt32:
			return nil, rest.Invalid(path, "it must be between 0 and 2147483647, or -1 for no limit")
		}
		limits[key] = int64(limit)
	}
	return limits, nil
}

func (a *api) updateQuotas(r *nova.Request) (rest.Reply, error) {
	h, holderErr := a.quotaHolder(r)
	body, err := rest.Decode[struct {
		Set map[quotas.Resource]json.RawMessage `json:"quota_set" is:"required"`
	}](r.Request)
	var force rest.Bool
	if encoded, given := body.Set["force"]; given {
		delete(body.Set, "force")
		force, err = rest.Parse[rest.Bool]("quota_set.force", encoded)
	}
	limits, limitsErr := parseLimits(quotaSetKey, body.Set, quotaKeys(r, false))
	err = cmp.Or(holderErr, err, limitsErr)
	if err == nil {
		err = a.DB.Tx(r.Context(), func(tx *gorm.DB) error { return quotas.Set(tx, h, limits, bool(force)) })
	}
	if err != nil {
		return rest.Reply{}, err
	}
	return a.limitsReply(r, quotaSetKey, "", h)
}

// resetQuotas does not check that the project exists, so that a deleted project's quotas can be removed.
func (a *api) resetQuotas(r *nova.Request) (rest.Reply, error) {
	h, err := namedHolder(r)
	if err == nil {
		err = a.DB.Tx(r.Context(), func(tx *gorm.DB) error { return quotas.Reset(tx, h) })
	}
	return rest.Empty(http.StatusAccepted), err
}

func (a *api) showQuotaClass(r *nova.Request) (rest.Reply, error) {
	return a.limitsReply(r, quotaClassKey, r.Var("id"), quotas.Holder{Class: r.Var("id")})
}

func (a *api) updateQuotaClass(r *nova.Request) (rest.Reply, error) {
	h := quotas.Holder{Class: r.Var("id")}
	body, err := rest.Decode[struct {
		Set map[quotas.Resource]json.RawMessage `json:"quota_class_set" is:"required"`
	}](r.Request)
	// The server group quotas are accepted at every microversion, although a class shows them only from 2.50.
	limits, limitsErr := parseLimits(quotaClassKey, body.Set,
		append(quotaKeys(r, true), quotas.Groups, quotas.GroupMembers))
	err = cmp.Or(err, limitsErr, cloud.CheckName("the class's name", h.Class))
	if err == nil {
		err = a.DB.Tx(r.Context(), func(tx *gorm.DB) error { return quotas.Store(tx, h, limits) })
	}
	if err != nil {
		return rest.Reply{}, err
	}
	return a.limitsReply(r, quotaClassKey, "", h)
}

// limitNames gives each resource's two keys in /limits: one for its limit and one for its usage. The second
// is empty if the usage is not shown.
var limitNames = map[quotas.Resource][2]string{
	quotas.Instances:              {"maxTotalInstances", "totalInstancesUsed"},
	quotas.Cores:                  {"maxTotalCores", "totalCoresUsed"},
	quotas.RAM:                    {"maxTotalRAMSize", "totalRAMUsed"},
	quotas.MetadataItems:          {"maxServerMeta"},
	quotas.KeyPairs:               {"maxTotalKeypairs"},
	quotas.Groups:                 {"maxServerGroups", "totalServerGroupsUsed"},
	quotas.GroupMembers:           {"maxServerGroupMembers"},
	quotas.FloatingIPs:            {"maxTotalFloatingIps", "totalFloatingIpsUsed"},
	quotas.SecurityGroups:         {"maxSecurityGroups", "totalSecurityGroupsUsed"},
	quotas.SecurityGroupRules:     {"maxSecurityGroupRules"},
	"injected_files":              {"maxPersonality"},
	"injected_file_content_bytes": {"maxPersonalitySize"},
}

func (a *api) showLimits(r *nova.Request) (rest.Reply, error) {
	project := cmp.Or(r.Query.Get("tenant_id"), r.Caller.ProjectID)
	withReserved, err := r.QueryBool("reserved")
	if err := cmp.Or(a.CheckProject(r, project), err, r.OnlyQuery("tenant_id", "reserved")); err != nil {
		return rest.Reply{}, err
	}
	limits, usage, err := a.usage(r, quotas.Holder{ProjectID: project})
	if !withReserved {
		usage.Reserved = nil
	}
	absolute := map[string]int64{}
	for _, key := range quotaKeys(r, false) {
		absolute[limitNames[key][0]], absolute[limitNames[key][1]] = limits[key], usage.Total(key)
	}
	delete(absolute, "")
	if r.Version < 39 {
		absolute["maxImageMeta"] = limits[quotas.MetadataItems]
	}
	return rest.OK("limits", struct {
		Absolute map[string]int64 `json:"absolute"`
		Rate     [0]struct{}      `json:"rate"`
	}{Absolute: absolute}), err
}
