package dashboard

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/ferry/ferry/client"
)

// gauge shows one resource of a host. The full bar stands for the largest of Used, Total and Limit.
type gauge struct {
	Name, Tone               string
	Used, Total, Limit       string
	UsedAt, TotalAt, LimitAt string
}

func gaugesOf(h client.HostCapacity) []gauge {
	return []gauge{
		newGauge("RAM", h.RAMMiB, h.RAMLimitMiB, mib), newGauge("vCPUs", h.VCPUs, h.VCPULimit, plainCount),
		newGauge("Disk", h.DiskGiB, h.DiskLimitGiB, gib),
	}
}

func newGauge(name string, usage client.Usage, limit int64, unit func(int64) string) gauge {
	at := func(n int64) string {
		return percent(100 * float64(n) / float64(max(usage.Used, usage.Total, limit, 1)))
	}
	g := gauge{name, "busy", unit(usage.Used), unit(usage.Total), unit(limit), at(usage.Used), at(usage.Total), at(limit)}
	if usage.Used >= limit {
		g.Tone = "bad"
	} else if usage.Used > usage.Total {
		g.Tone = "warn"
	}
	return g
}

type hostsPage struct {
	listing[client.HostCapacity]
	Zones []client.Zone
	// Control maps each host to its minion's status. It is empty unless the user has the fleet role.
	Control map[string]string
}

func showHosts(v *pageRequest) (any, error) {
	v.Title = "Hosts"
	search := client.HostSearch{Text: strings.TrimSpace(v.Field("q")), Zone: v.Field("zone"), State: v.Field("state")}
	hosts, hostsErr := readPage(v, "after", pageSize, func(p client.Page) ([]client.HostCapacity, error) {
		return v.api.SearchHosts(v.Context(), search, p)
	}, func(h client.HostCapacity) string { return h.Name })
	zones, zonesErr := v.api.Zones(v.Context())
	minions, err := minionsOf(v, hosts.Items)
	p := hostsPage{hosts, zones, map[string]string{}}
	for _, m := range minions {
		p.Control[m.Name] = m.Status
	}
	return p, cmp.Or(hostsErr, zonesErr, err)
}

func minionsOf(v *pageRequest, hosts []client.HostCapacity) ([]client.Minion, error) {
	if !v.Fleet() {
		return nil, nil
	}
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Name
	}
	return v.api.MinionsNamed(v.Context(), names...)
}

type hostPage struct {
	Host    client.HostCapacity
	Servers listing[client.ServerSummary]
	Minion  *client.Minion
}

func showHost(v *pageRequest) (any, error) {
	name := v.PathValue("host")
	v.Title = name
	found, err := v.api.SearchHosts(v.Context(), client.HostSearch{Name: name}, client.Page{Limit: 1})
	if len(found) == 0 {
		return nil, cmp.Or(err, refuse(http.StatusNotFound, "There is no host %q.", name))
	}
	servers, serversErr := searchServers(v, client.ServerSearch{Host: name})
	minions, err := minionsOf(v, found)
	p := hostPage{Host: found[0], Servers: servers}
	if len(minions) > 0 {
		p.Minion = &minions[0]
	}
	return p, cmp.Or(serversErr, err)
}
