package ferry

import (
	"net/http"
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/natural"
)

func (a *api) viewHost(h *hosts.Host) client.Host {
	hypervisor := h.Facts.HypervisorType
	if hypervisor != hostfacts.SimulatedHypervisor && len(h.Facts.Supported) > 0 {
		hypervisor = h.Facts.Supported[0].Hypervisor
	}
	return client.Host{
		Name:           h.Name,
		Zone:           h.ZoneOr(a.defaultZone),
		Up:             h.Up(),
		ForcedDown:     h.ForcedDown,
		Enabled:        !h.Disabled,
		DisabledReason: h.DisabledReason,
		Hypervisor:     hypervisor,
		ReportedAt:     h.ReportedAt,
		Servers:        h.Servers,
		AgentVersion:   h.Facts.AgentVersion,
		VCPUs:          client.Usage{Total: h.Total.VCPUs, Used: h.Used.VCPUs, Reserved: h.Facts.Reserved.VCPUs},
		RAMMiB:         client.Usage{Total: h.Total.RAMMiB, Used: h.Used.RAMMiB, Reserved: h.Facts.Reserved.RAMMiB},
		DiskGiB:        client.Usage{Total: h.Total.DiskGiB, Used: h.Used.DiskGiB, Reserved: h.Facts.Reserved.DiskGiB},
	}
}

func (a *api) listHosts(r *rest.Request) (rest.Reply, error) {
	all, err := hosts.List(r.Context(), a.db)
	slices.SortFunc(all, func(a, b hosts.Host) int { return natural.Compare(a.Name, b.Name) })
	return rest.OK("hosts", rest.Map(all, a.viewHost)), err
}

func (a *api) showHost(r *rest.Request) (rest.Reply, error) {
	found, err := hosts.ListByName(a.db.Read(r.Context()), r.Var("name"))
	if err != nil {
		return rest.Reply{}, err
	}
	if len(found) == 0 {
		return rest.Reply{}, fault.New(fault.NotFound, "Compute host %s could not be found.", r.Var("name"))
	}
	view := a.viewHost(&found[0])
	view.Volumes, view.VolumeSnapshots, err = hosts.CountVolumes(a.db.Read(r.Context()), view.Name)
	return rest.Reply{Status: http.StatusOK, Body: rest.Object{
		{Key: "host", Value: view}, {Key: "traits", Value: found[0].AllTraits()},
		{Key: "capabilities", Value: found[0].Facts.Capabilities()},
	}}, err
}

// setTrait gives a host a trait, or for a DELETE takes it away.
func (a *api) setTrait(r *rest.Request) (rest.Reply, error) {
	r.SetAuditSubject(r.Var("name"))
	err := hosts.SetTrait(r.Context(), a.db, r.Var("name"), r.Var("trait"), r.Method == http.MethodPut)
	return rest.Empty(http.StatusNoContent), err
}
