package hostapi

import (
	"maps"
	"slices"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
)

type zoneView struct {
	Name  string `json:"zoneName"`
	State struct {
		Available bool `json:"available"`
	} `json:"zoneState"`
	// Hosts maps each host to its one service.
	Hosts map[string]map[string]zoneService `json:"hosts"`
}

type zoneService struct {
	Available bool   `json:"available"`
	Active    bool   `json:"active"`
	UpdatedAt string `json:"updated_at"`
}

// listZones counts a zone as available if it has an enabled host, as Nova does.
func (a *api) listZones(detail bool) nova.Handler {
	return func(r *nova.Request) (rest.Reply, error) {
		if err := r.WaitAsHeavy(); err != nil {
			return rest.Reply{}, err
		}
		all, err := hosts.List(r.Context(), a.DB)
		zones := map[string]zoneView{}
		for _, host := range all {
			name := host.ZoneOr(a.DefaultZone)
			zone := zones[name]
			zone.Name, zone.State.Available = name, zone.State.Available || !host.Disabled
			if detail {
				if zone.Hosts == nil {
					zone.Hosts = map[string]map[string]zoneService{}
				}
				zone.Hosts[host.Name] = map[string]zoneService{
					agentBinary: {host.Up(), !host.Disabled, rest.Microseconds(host.ReportedAt)},
				}
			}
			zones[name] = zone
		}
		return rest.OK("availabilityZoneInfo",
			rest.Map(slices.Sorted(maps.Keys(zones)), func(name *string) zoneView { return zones[*name] })), err
	}
}
