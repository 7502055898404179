package volume

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/volumes"
)

// serviceName is what Cinder calls the service that keeps volumes. In Ferry that is each host's agent.
const serviceName = "cinder-volume"

func (a *api) hostRoutes() []rest.Route {
	return []rest.Route{
		rest.Get("/extensions", rest.Reader, listExtensions),
		rest.Get("/os-availability-zone", rest.Reader, a.listZones),
		rest.Get("/os-hosts", rest.Admin, a.listHosts),
		rest.Get("/os-hosts/{name}", rest.Admin, a.showHost),
		rest.Get("/os-services", rest.Admin, a.listServices),
	}
}

func (a *api) allHosts(r *rest.Request, queryKeys ...string) ([]hosts.Host, error) {
	if err := cmp.Or(r.OnlyQuery(queryKeys...), r.WaitAsHeavy()); err != nil {
		return nil, err
	}
	return hosts.List(r.Context(), a.db)
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (a *api) listZones(r *rest.Request) (rest.Reply, error) {
	type zoneView struct {
		Name  string          `json:"zoneName"`
		State map[string]bool `json:"zoneState"`
	}
	all, err := a.allHosts(r)
	available := map[string]bool{}
	for _, host := range all {
		zone := host.ZoneOr(a.defaultZone)
		available[zone] = available[zone] || !host.Disabled
	}
	return rest.OK("availabilityZoneInfo", rest.Map(slices.Sorted(maps.Keys(available)), func(name *string) zoneView {
		return zoneView{*name, map[string]bool{"available": available[*name]}}
	})), err
}

func (a *api) listHosts(r *rest.Request) (rest.Reply, error) {
	type hostView struct {
		Name    string `json:"host_name"`
		Service string `json:"service"`
		Zone    string `json:"zone"`
		Status  string `json:"service-status"`
		State   string `json:"service-state"`
		Updated string `json:"last-update"`
	}
	all, err := a.allHosts(r, "zone")
	zone := r.Query.Get("zone")
	all = slices.DeleteFunc(all, func(h hosts.Host) bool { return zone != "" && h.ZoneOr(a.defaultZone) != zone })
	return rest.OK("hosts", rest.Map(all, func(h *hosts.Host) hostView {
		return hostView{
			h.Name + "@local", serviceName, h.ZoneOr(a.defaultZone), choose(h.Up(), "available", "unavailable"),
			choose(h.Disabled, "disabled", "enabled"), rest.Microseconds(h.ReportedAt),
		}
	})), err
}

func (a *api) showHost(r *rest.Request) (rest.Reply, error) {
	type resource struct {
		Host        string `json:"host"`
		Project     string `json:"project"`
		Volumes     int64  `json:"volume_count,string"`
		VolumeGiB   int64  `json:"total_volume_gb,string"`
		Snapshots   int64  `json:"snapshot_count,string"`
		SnapshotGiB int64  `json:"total_snapshot_gb,string"`
	}
	name, _, _ := strings.Cut(r.Var("name"), "@")
	if _, err := hosts.Get(a.read(r), name); err != nil {
		return rest.Reply{}, err
	}
	held, err := volumes.OnHost(a.read(r), name)
	total := volumes.Holding{ProjectID: "(total)"}
	for _, h := range held {
		total.Volumes, total.VolumeGiB = total.Volumes+h.Volumes, total.VolumeGiB+h.VolumeGiB
		total.Snapshots, total.SnapshotGiB = total.Snapshots+h.Snapshots, total.SnapshotGiB+h.SnapshotGiB
	}
	return rest.OK("host", rest.Map(slices.Insert(held, 0, total), func(h *volumes.Holding) map[string]resource {
		return map[string]resource{
			"resource": {r.Var("name"), h.ProjectID, h.Volumes, h.VolumeGiB, h.Snapshots, h.SnapshotGiB},
		}
	})), err
}

func (a *api) listServices(r *rest.Request) (rest.Reply, error) {
	type serviceView struct {
		Binary  string  `json:"binary"`
		Host    string  `json:"host"`
		Zone    string  `json:"zone"`
		Status  string  `json:"status"`
		State   string  `json:"state"`
		Reason  *string `json:"disabled_reason"`
		Updated string  `json:"updated_at"`
	}
	all, err := a.allHosts(r, "host", "binary")
	name, _, _ := strings.Cut(r.Query.Get("host"), "@")
	all = slices.DeleteFunc(all, func(h hosts.Host) bool {
		return h.Name != cmp.Or(name, h.Name) || cmp.Or(r.Query.Get("binary"), serviceName) != serviceName
	})
	return rest.OK("services", rest.Map(all, func(h *hosts.Host) serviceView {
		return serviceView{
			serviceName, h.Name + "@local", h.ZoneOr(a.defaultZone), choose(h.Disabled, "disabled", "enabled"),
			choose(h.Up(), "up", "down"), nova.Nullable(h.DisabledReason), rest.Microseconds(h.ReportedAt),
		}
	})), err
}
