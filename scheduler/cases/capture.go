package cases

import (
	"cmp"
	"maps"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/pipeline"
)

// Capture records a scheduling decision's inputs as a case that gives the same answer when it is replayed.
// The case's lists and objects are never null in JSON.
func Capture(name string, cfg config.Scheduler, fleet *pipeline.Fleet, r *pipeline.Request) Case {
	c := Case{Name: name, Config: settingsOf(cfg), Hosts: []host{}, Request: requestOf(r)}
	for h := range fleet.Hosts() {
		written := host{
			Name: h.Name, Zone: cmp.Or(h.Zone, cfg.DefaultZone), Up: &h.Up, Enabled: new(h.Enabled && h.Facts.Unfit == ""),
			VCPUs: h.Total.VCPUs, MemoryMB: h.Total.RAMMiB, DiskGB: h.Total.DiskGiB,
			VCPUsUsed: h.Used.VCPUs, MemoryMBUsed: h.Used.RAMMiB, DiskGBUsed: h.Used.DiskGiB,
			NumInstances: h.Instances, NumIOOps: h.IOOps, Supported: [][]string{}, CPU: h.Facts.CPU,
			HypervisorType: h.Facts.HypervisorType, HypervisorVersion: h.Facts.HypervisorVersion,
			Aggregates: list(h.Aggregates), GroupMembers: list(r.Group.Members[h.Name]),
			BaseImages: h.Facts.Bases, Traits: h.Facts.Offers, ratios: ratios(h.Facts.Ratios),
		}
		written.CPU.Features = list(written.CPU.Features)
		for _, t := range h.Facts.Supported {
			written.Supported = append(written.Supported, []string{t.Arch, t.Hypervisor, t.Mode})
		}
		c.Hosts = append(c.Hosts, written)
	}
	return c
}

func list[T any](items []T) []T { return append([]T{}, items...) }

func settingsOf(cfg config.Scheduler) settings {
	s := settings{
		EnabledFilters: list(cfg.EnabledFilters), DefaultZone: cfg.DefaultZone,
		MaxIOOps: cfg.MaxIOOpsPerHost, MaxInstances: cfg.MaxInstancesPerHost,
	}
	for written, configured := range s.numbers(&cfg) {
		*written = float64(*configured)
	}
	return s
}

func sizeOf(r cloud.Resources) size { return size{r.VCPUs, r.RAMMiB, r.DiskGiB} }

func requestOf(r *pipeline.Request) request {
	written := request{
		Instance:        r.ServerID,
		Project:         r.ProjectID,
		Zone:            r.Zone,
		Host:            r.Host,
		IgnoreHosts:     list(r.IgnoreHosts),
		Flavor:          flavor{r.FlavorName, sizeOf(r.Needs), maps.Collect(maps.All(r.ExtraSpecs))},
		ImageProperties: maps.Collect(maps.All(r.ImageProperties)),
		SameHosts:       r.SameHosts,
		DifferentHosts:  r.DifferentHosts,
		BaseImage:       r.Base,
		Traits:          r.Traits,
		Forbidden:       r.Forbidden,
		Hints:           r.Hints.Other,
	}
	if r.Group.Policy != "" {
		written.Group = &group{r.Group.Policy, r.Group.MaxPerHost}
	}
	if s := r.Source; s != nil {
		written.Source = &source{s.Host, s.Stay, sizeOf(s.Held)}
		if s.Stay == wire.StayNever { // This is for readers that know only Nova's keys.
			written.IgnoreHosts = append(written.IgnoreHosts, s.Host)
		}
	}
	return written
}
