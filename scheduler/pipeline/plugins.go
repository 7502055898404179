package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/scheduler/plugin"
)

// Ask calls a plugin for one decision. It returns one valid answer for each host, or an error that names the
// plugin.
type Ask[Answer any] func(ctx context.Context, request plugin.Request, hosts []plugin.Host) ([]Answer, error)

// Plugins are an operator's filters and weighers.
type Plugins struct {
	Filters  []PluginFilter
	Weighers []PluginWeigher
}

// PluginFilter is a filter plugin. It answers "" for a host that passes, and otherwise gives the reason.
type PluginFilter struct {
	Name string
	Ask  Ask[string]
}

// PluginWeigher is a weigher plugin. It answers with raw numbers, which the pipeline then scales.
type PluginWeigher struct {
	Name       string
	Ask        Ask[float64]
	Multiplier float64
}

func (p *Plugins) checkNames() error {
	for _, f := range p.Filters {
		if slices.ContainsFunc(slices.Concat(rules, filters), func(builtIn filter) bool { return builtIn.name == f.Name }) {
			return fmt.Errorf("the plugin %s has the name of a built-in filter", f.Name)
		}
	}
	for _, w := range p.Weighers {
		if slices.ContainsFunc(weighers[:], func(builtIn weigher) bool { return builtIn.name == w.Name }) {
			return fmt.Errorf("the plugin %s has the name of a built-in weigher", w.Name)
		}
	}
	return nil
}

// filterByPlugins runs the filter plugins. It keeps each one's answers as a check, so that an explanation
// does not have to call the plugin again.
func (d *decision) filterByPlugins(ctx context.Context) error {
	for _, f := range d.plugins.Filters {
		if len(d.passed) == 0 {
			break
		}
		answers, err := f.Ask(ctx, d.pluginRequest(), d.pluginHosts())
		if err != nil {
			return err
		}
		var refused []id
		reasons := map[*entry]string{}
		for k, i := range d.passed {
			if answers[k] != "" {
				refused, reasons[d.fleet.entries[i]] = append(refused, i), answers[k]
			}
		}
		summary := "is refused by " + f.Name // the plugin's own words may name hosts
		c := check{
			filter:  f.Name,
			keep:    except(refused),
			summary: summary,
			reason:  func(e *entry) string { return summary + ": " + reasons[e] },
		}
		d.passed, d.checks = c.keep(d.passed), append(d.checks, c)
	}
	return nil
}

func (d *decision) weighByPlugins(ctx context.Context) error {
	for _, w := range d.plugins.Weighers {
		multipliers, counts := make([]float64, len(d.raw)), false
		for _, i := range d.passed {
			multipliers[i] = d.fleet.entries[i].setting(w.Name+cloud.MultiplierSuffix, w.Multiplier)
			counts = counts || multipliers[i] != 0
		}
		if !counts {
			continue
		}
		answers, err := w.Ask(ctx, d.pluginRequest(), d.pluginHosts())
		if err != nil {
			return err
		}
		for k, i := range d.passed {
			d.raw[i] = answers[k]
		}
		d.add(w.Name, d.raw, multipliers, false)
	}
	return nil
}

// pluginRequest and pluginHosts return deep copies, so a plugin does no harm by changing them, even after its
// timeout. The copies hold no nil maps or slices, so an external program never gets a JSON null.
func (d *decision) pluginRequest() plugin.Request {
	r := d.request
	shown := plugin.Request{
		Instance: r.ServerID, Project: r.ProjectID, AvailabilityZone: r.Zone, GroupPolicy: string(r.Group.Policy),
		Flavor: plugin.Flavor{
			Name: r.FlavorName, VCPUs: r.Needs.VCPUs, MemoryMB: r.Needs.RAMMiB, DiskGB: r.Needs.DiskGiB,
			ExtraSpecs: maps.Collect(maps.All(r.ExtraSpecs)),
		},
		ImageProperties: maps.Collect(maps.All(r.ImageProperties)), Hints: map[string][]string{},
	}
	for key, values := range r.Hints.Other {
		shown.Hints[key] = append([]string{}, values...)
	}
	if r.Source != nil {
		shown.SourceHost = r.Source.Host
	}
	return shown
}

func (d *decision) pluginHosts() []plugin.Host {
	hosts := make([]plugin.Host, len(d.passed))
	for k, i := range d.passed {
		e := d.fleet.entries[i]
		h := plugin.Host{
			Name:              e.Name,
			Zone:              e.zone,
			NumInstances:      e.Instances,
			NumIOOps:          e.IOOps,
			VCPUs:             e.Total.VCPUs,
			MemoryMB:          e.Total.RAMMiB,
			DiskGB:            e.Total.DiskGiB,
			VCPUsUsed:         e.Used.VCPUs,
			MemoryMBUsed:      e.Used.RAMMiB,
			DiskGBUsed:        e.Used.DiskGiB,
			HypervisorType:    e.Facts.HypervisorType,
			HypervisorVersion: e.Facts.HypervisorVersion,
			CPUArch:           e.Facts.CPU.Arch,
			CPUModel:          e.Facts.CPU.Model,
			CPUFeatures:       append([]string{}, e.Facts.CPU.Features...),
			Aggregates:        make([]string, len(e.Aggregates)),
			Metadata:          e.metadataText(),
			GroupMembers:      int64(len(d.request.Group.Members[e.Name])),
			HasImage:          slices.Contains(e.Facts.Bases, d.request.Base),
		}
		for n, a := range e.Aggregates {
			h.Aggregates[n] = a.Name
		}
		hosts[k] = h
	}
	return hosts
}
