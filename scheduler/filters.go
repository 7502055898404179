package scheduler

import (
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

// filtersByName holds the filters that scheduler.enabled_filters can name.
var filtersByName = map[string]filter{
	"RetryFilter":               retryFilter,
	"AvailabilityZoneFilter":    zoneFilter,
	"ComputeFilter":             computeFilter,
	"RamFilter":                 capacityFilter(cloud.RAM),
	"CoreFilter":                capacityFilter(cloud.CPU),
	"DiskFilter":                capacityFilter(cloud.Disk),
	"ComputeCapabilitiesFilter": capabilitiesFilter,
	"ImagePropertiesFilter":     imagePropertiesFilter,
}

// refuseIf makes a check that gives one fixed reason.
func refuseIf(why cause, subject string, refused func(*host) bool) check {
	return func(h *host) verdict {
		if refused(h) {
			return verdict{cause: why, subject: subject}
		}
		return verdict{}
	}
}

func namedHostFilter(r *wire.Placement) check {
	if r.Host == "" {
		return nil
	}
	return refuseIf(notNamed, "", func(h *host) bool { return h.name != r.Host })
}

func sourceFilter(r *wire.Placement) check {
	if r.Source == nil || r.Source.Stay != wire.StayNever {
		return nil
	}
	return refuseIf(isSource, "", func(h *host) bool { return h.name == r.Source.Host })
}

func zoneFilter(r *wire.Placement) check {
	if r.Zone == "" {
		return nil
	}
	return refuseIf(wrongZone, r.Zone, func(h *host) bool { return h.zone != r.Zone })
}

func deniedFilter(r *wire.Placement) check { return refuseListed(r.Denied) }

func retryFilter(r *wire.Placement) check { return refuseListed(r.Tried) }

func refuseListed(refusals []wire.Refusal) check {
	if len(refusals) == 0 {
		return nil
	}
	return func(h *host) verdict {
		for i := range refusals {
			if refusals[i].Host == h.name {
				return verdict{cause: refusedEarlier, earlier: &refusals[i]}
			}
		}
		return verdict{}
	}
}

func computeFilter(*wire.Placement) check {
	return func(h *host) verdict {
		switch {
		case !h.up:
			return verdict{cause: isDown}
		case !h.enabled:
			return verdict{cause: isDisabled}
		}
		return verdict{}
	}
}

func capacityFilter(kind cloud.Resource) filter {
	return func(r *wire.Placement) check {
		return func(h *host) verdict {
			var held cloud.Resources
			if r.Source != nil && r.Source.Host == h.name {
				held = r.Source.Held
			}
			if short := h.room.Check(kind, &r.Needs, &held); short.Lacks != 0 {
				return verdict{cause: lacksRoom, short: short}
			}
			return verdict{}
		}
	}
}
