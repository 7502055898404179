package hostapi

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

type hypervisorView struct {
	ID       hostKey `json:"id"`
	Hostname string  `json:"hypervisor_hostname"`
	liveness
	Servers nova.Optional[[]hostedServer] `json:"servers,omitzero"`
	Uptime  nova.Optional[*string]        `json:"uptime,omitzero"`
	*hypervisorDetail
}

type hostedServer struct {
	UUID string `json:"uuid"`
	Name string `json:"name"`
}

type hypervisorDetail struct {
	Type    string `json:"hypervisor_type"`
	Version int64  `json:"hypervisor_version"`
	IP      string `json:"host_ip"`
	// CPU is a JSON object. Below 2.28 it is a string that contains that object.
	CPU     json.RawMessage `json:"cpu_info,omitempty"`
	Service struct {
		ID             hostKey `json:"id"`
		Host           string  `json:"host"`
		DisabledReason *string `json:"disabled_reason"`
	} `json:"service"`
	// The usage and CPU are left out from 2.88 on.
	*usageView
}

// usageView is the capacity and usage of one host, or the sum over many.
type usageView struct {
	VCPUs      int64 `json:"vcpus"`
	VCPUsUsed  int64 `json:"vcpus_used"`
	RAM        int64 `json:"memory_mb"`
	RAMUsed    int64 `json:"memory_mb_used"`
	RAMFree    int64 `json:"free_ram_mb"`
	Disk       int64 `json:"local_gb"`
	DiskUsed   int64 `json:"local_gb_used"`
	DiskFree   int64 `json:"free_disk_gb"`
	DiskLeast  int64 `json:"disk_available_least"`
	RunningVMs int64 `json:"running_vms"`
	Workload   int64 `json:"current_workload"`
}

func (u *usageView) add(h *hosts.Host) {
	u.VCPUs, u.VCPUsUsed = u.VCPUs+h.Total.VCPUs, u.VCPUsUsed+h.Used.VCPUs
	u.RAM, u.RAMUsed = u.RAM+h.Total.RAMMiB, u.RAMUsed+h.Used.RAMMiB
	u.Disk, u.DiskUsed = u.Disk+h.Total.DiskGiB, u.DiskUsed+h.Used.DiskGiB
	u.RAMFree, u.DiskFree = u.RAM-u.RAMUsed, u.Disk-u.DiskUsed
	u.DiskLeast += min(h.FreeDiskBytes/cloud.GiB, h.Total.DiskGiB-h.Used.DiskGiB)
	u.RunningVMs += h.Servers
}

func (a *api) viewHypervisor(
	r *nova.Request, h *hosts.Host, detail, withServers bool,
) (view hypervisorView, err error) {
	view = hypervisorView{ID: keyOf(r, &h.Host), Hostname: h.Name, liveness: livenessOf(&h.Host)}
	if withServers {
		hosted, err := servers.IDsOnHost(a.DB.Read(r.Context()), h.Name)
		if err != nil {
			return view, err
		}
		view.Servers = nova.When(len(hosted) > 0 || r.Version >= 75,
			rest.Map(hosted, func(id *string) hostedServer { return hostedServer{*id, vm.DomainName(*id)} }))
	}
	if !detail {
		return view, nil
	}
	d := &hypervisorDetail{Type: h.Facts.HypervisorType, Version: h.Facts.HypervisorVersion, IP: h.IP}
	d.Service.ID, d.Service.Host, d.Service.DisabledReason = view.ID, h.Name, nova.Nullable(h.DisabledReason)
	view.hypervisorDetail = d
	if r.Version >= 88 {
		return view, nil
	}
	d.usageView = &usageView{}
	d.add(h)
	d.CPU, err = json.Marshal(h.Facts.CPU)
	if err == nil && r.Version < 28 {
		d.CPU, err = json.Marshal(string(d.CPU))
	}
	return view, err
}

// matchingHosts returns the hosts whose names contain pattern. A pattern that matches none is an error.
func (a *api) matchingHosts(r *nova.Request, pattern string) ([]hosts.Host, error) {
	all, err := hosts.List(r.Context(), a.DB)
	all = slices.DeleteFunc(all, func(h hosts.Host) bool { return !strings.Contains(h.Name, pattern) })
	if err == nil && len(all) == 0 && pattern != "" {
		err = fault.New(fault.NotFound, "No hypervisor matching '%s' could be found.", pattern)
	}
	return all, err
}

func (a *api) hypervisorList(
	r *nova.Request, found []hosts.Host, detail, withServers bool, next string,
) (_ rest.Reply, err error) {
	views := make([]hypervisorView, len(found))
	for i := 0; i < len(found) && err == nil; i++ {
		views[i], err = a.viewHypervisor(r, &found[i], detail, withServers)
	}
	if detail && err == nil {
		a.addUptimes(r, views)
	}
	return nova.ListReply("hypervisors", views, next), err
}

func (a *api) listHypervisors(detail bool) nova.Handler {
	return func(r *nova.Request) (rest.Reply, error) {
		withServers, flagErr := r.QueryBool("with_servers")
		page, pageErr := r.PageFrom(33)
		found, err := a.matchingHosts(r, r.Query.Get("hypervisor_hostname_pattern"))
		if err := cmp.Or(flagErr, pageErr, err); err != nil {
			return rest.Reply{}, err
		}
		marker := func(h *hosts.Host) string { return keyOf(r, &h.Host).text }
		at := slices.IndexFunc(found, func(h hosts.Host) bool { return marker(&h) == page.Marker })
		if at < 0 && page.Marker != "" {
			return rest.Reply{}, fault.New(fault.Invalid, "marker [%s] not found", page.Marker)
		}
		found = found[at+1:]
		if page.Limit > 0 {
			found = found[:min(page.Limit, len(found))]
		}
		return a.hypervisorList(r, found, detail, withServers, nova.NextPage(r, page, found, marker))
	}
}

func (a *api) searchHypervisors(withServers bool) nova.Handler {
	return func(r *nova.Request) (rest.Reply, error) {
		found, err := a.matchingHosts(r, r.Var("pattern"))
		if err != nil {
			return rest.Reply{}, err
		}
		return a.hypervisorList(r, found, false, withServers, "")
	}
}

func (a *api) showHypervisor(r *nova.Request) (rest.Reply, error) {
	withServers, flagErr := r.QueryBool("with_servers")
	host, err := a.hostByKey(r, "Hypervisor")
	if err := cmp.Or(flagErr, err); err != nil {
		return rest.Reply{}, err
	}
	view, err := a.viewHypervisor(r, host, true, withServers)
	views := []hypervisorView{view}
	a.addUptimes(r, views)
	return rest.OK("hypervisor", views[0]), err
}

func (a *api) hypervisorStatistics(r *nova.Request) (rest.Reply, error) {
	all, err := hosts.List(r.Context(), a.DB)
	var statistics struct {
		Count int `json:"count"`
		usageView
	}
	for i := range all {
		if !all[i].Disabled {
			statistics.Count++
			statistics.add(&all[i])
		}
	}
	return rest.OK("hypervisor_statistics", statistics), err
}
