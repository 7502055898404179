package demand

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Extras computes what a flavor and an image ask of a server with the given hardware. The result applies for
// as long as the server has that flavor.
func Extras(flavor cloud.Flavor, properties map[string]string, hardware vm.Hardware) (cloud.Extras, error) {
	r := newRequest(flavor, properties)
	e := cloud.Extras{
		Topology:   r.topology(),
		RNG:        r.rng(),
		DiskLimits: r.diskLimits(),
		Inbound:    r.bandwidth("inbound"),
		Outbound:   r.bandwidth("outbound"),
		Multiqueue: isTrue(r.agreed("hw:vif_multiqueue_enabled")),
	}
	action := cmp.Or(r.property("hw_watchdog_action"), r.spec("hw:watchdog_action"))
	if action != "disabled" {
		e.Watchdog = action
	}
	model := cmp.Or(hardware.NICModel, "virtio")
	if e.Multiqueue && model != "virtio" {
		r.refuse(
			"Multiqueue (hw:vif_multiqueue_enabled, hw_vif_multiqueue_enabled) needs virtio interfaces, and the server's are %s.",
			model,
		)
	}
	e.Required, e.Forbidden = r.traits("required"), r.traits("forbidden")
	for _, trait := range e.Required {
		if slices.Contains(e.Forbidden, trait) {
			r.refuse("The trait %s is both required and forbidden.", trait)
		}
	}
	return e, r.err
}

func (r *request) traits(wanted string) (names []string) {
	for _, pairs := range []map[string]string{r.specs, r.properties} {
		for key := range maps.Keys(pairs) {
			trait, isTrait := traitIn(key)
			if isTrait && oneOf(wanted).accepts(pairs[key]) {
				names = append(names, trait)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (r *request) rng() cloud.RNG {
	rng := cloud.RNG{Bytes: number(r.spec("hw_rng:rate_bytes")), PeriodMS: number(r.spec("hw_rng:rate_period"))}
	asked := r.property("hw_rng_model") != "" || rng.Bytes > 0
	allowed := r.spec("hw_rng:allowed")
	switch {
	case isFalse(allowed) && asked:
		r.refuse(
			"The flavor's hw_rng:allowed is false, but hw_rng_model or hw_rng:rate_bytes asks for a random-number device.",
		)
	case rng.PeriodMS > 0 && rng.Bytes == 0:
		r.refuse("The flavor's hw_rng:rate_period needs hw_rng:rate_bytes beside it.")
	default:
		rng.Present = asked || isTrue(allowed)
	}
	return rng
}

func (r *request) diskLimits() cloud.DiskLimits {
	limits := func(kind string) (read, write, total int) {
		limit := func(of string) int { return number(r.spec("quota:disk_" + of + "_" + kind + "_sec")) }
		read, write, total = limit("read"), limit("write"), limit("total")
		if total > 0 && read+write > 0 {
			r.refuse(
				"The flavor's quota:disk_total_%s_sec cannot stand beside quota:disk_read_%[1]s_sec or quota:disk_write_%[1]s_sec.",
				kind,
			)
		}
		return read, write, total
	}
	var l cloud.DiskLimits
	l.ReadBytes, l.WriteBytes, l.TotalBytes = limits("bytes")
	l.ReadOps, l.WriteOps, l.TotalOps = limits("iops")
	return l
}

func (r *request) bandwidth(direction string) cloud.Bandwidth {
	key := "quota:vif_" + direction
	b := cloud.Bandwidth{
		Average: number(r.spec(key + "_average")),
		Peak:    number(r.spec(key + "_peak")),
		Burst:   number(r.spec(key + "_burst")),
	}
	if b.Average == 0 && b.Peak+b.Burst > 0 {
		r.refuse("The flavor's %s_peak or %[1]s_burst needs %[1]s_average beside it.", key)
	}
	return b
}
