package ferry

import (
	"cmp"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
)

type capacityAPI struct {
	*api
	ratios cloud.Ratios
}

// NewCapacity returns the routes that show zones and hosts, with the limits that the scheduler's allocation
// ratios give them.
func NewCapacity(database *db.DB, cfg config.Scheduler) rest.API {
	a := capacityAPI{&api{db: database, defaultZone: cfg.DefaultZone}, cfg.Ratios()}
	return rest.API{Prefix: "/ferry/v1/capacity", Routes: []rest.Route{
		rest.Get("/zones", rest.Admin, a.listZones),
		rest.Get("/hosts", rest.Admin, a.searchHosts),
	}}
}

func (a capacityAPI) listZones(r *rest.Request) (rest.Reply, error) {
	zones, err := hosts.Zones(a.db.Read(r.Context()), a.defaultZone)
	return rest.OK("zones", rest.Map(zones, func(z *hosts.Zone) client.Zone { return client.Zone(*z) })), err
}

func (a capacityAPI) searchHosts(r *rest.Request) (rest.Reply, error) {
	page, err := r.Page()
	state := r.Query.Get("state")
	search := hosts.Search{
		Name:     r.Query.Get("name"),
		Text:     r.Query.Get("search"),
		Zone:     r.Query.Get("zone"),
		Down:     state == "down",
		Disabled: state == "disabled",
		Page:     page,
	}
	if state != "" && !search.Down && !search.Disabled {
		err = rest.Invalid("state", "it must be down or disabled")
	}
	if err := cmp.Or(err, r.OnlyQuery("name", "search", "zone", "state", "limit", "marker")); err != nil {
		return rest.Reply{}, err
	}
	read := a.db.Read(r.Context())
	found, err := hosts.Find(read, search, a.defaultZone)
	ratios, ratiosErr := hosts.Ratios(read, found, a.ratios)
	return rest.OK("hosts", rest.Map(found, func(h *hosts.Host) client.HostCapacity {
		capacity := cloud.Capacity{Total: h.Total, Ratios: ratios[h.Name]}
		return client.HostCapacity{
			Host:         a.viewHost(h),
			VCPULimit:    capacity.Limit(cloud.CPU),
			RAMLimitMiB:  capacity.Limit(cloud.RAM),
			DiskLimitGiB: capacity.Limit(cloud.Disk),
		}
	})), cmp.Or(err, ratiosErr)
}
