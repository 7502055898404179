package pipeline

import (
	"iter"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
)

// id is a host's position in its fleet.
type id = int32

// column names one number that every host has. Each is kept in a slice of its own, so that a pass
// over the fleet reads only what it needs, in order.
type column int

const (
	isUp column = iota
	isEnabled
	ramRoom
	cpuRoom
	diskRoom
	// These are how far the host is below max_io_ops_per_host and max_instances_per_host.
	ioRoom
	instanceRoom
	// The weighers read these, and none of them is ever negative.
	freeRAM
	freeCPU
	freeDisk
	ioOps
	// multipliers is the first of a run of columns, which hold each weigher's multiplier for the host.
	multipliers
	columnCount = multipliers + column(weigherCount)
)

// Fleet is an immutable set of hosts. Any number of decisions may share it without a lock, so a decision that
// waits for a plugin delays no other.
type Fleet struct {
	cfg     *config.Scheduler
	entries []*entry
	allIDs  []id
	classes [attributeCount]classes
	columns [columnCount][]float64
	// weighs says which weighers may have a multiplier other than 0 on some host.
	weighs [weigherCount]bool
	// isolating is true if some host is reserved for servers that require a trait.
	isolating   bool
	byName      map[string]id
	byLowerName map[string][]id
}

// NewFleet indexes hosts for this pipeline. Their names must be unique. When hosts weigh the same, the one
// that is earlier in the slice wins.
func (p *Pipeline) NewFleet(hosts []Host) *Fleet {
	entries := make([]*entry, len(hosts))
	for i := range hosts {
		entries[i] = newEntry(hosts[i], &p.cfg)
	}
	return index(&p.cfg, entries)
}

func index(cfg *config.Scheduler, entries []*entry) *Fleet {
	n := len(entries)
	f := &Fleet{
		cfg: cfg, entries: entries, allIDs: make([]id, n),
		byName: make(map[string]id, n), byLowerName: make(map[string][]id, n),
	}
	for t := range attributeCount {
		f.classes[t] = classify(entries, t)
	}
	for c := range f.columns {
		f.columns[c] = make([]float64, n)
	}
	for i, e := range entries {
		lowerName := strings.ToLower(e.Name)
		f.isolating = f.isolating || len(e.requiredTraits) > 0
		f.allIDs[i], f.byName[e.Name] = id(i), id(i)
		f.byLowerName[lowerName] = append(f.byLowerName[lowerName], id(i))
		for c, number := range f.numbers(e) {
			f.columns[c][i] = number
		}
	}
	return f
}

// numbers computes a host's value for each column. It also sets f.weighs for each weigher whose multiplier is
// not 0 on this host.
func (f *Fleet) numbers(e *entry) [columnCount]float64 {
	row := [columnCount]float64{
		isUp: float64(bit(e.Up)), isEnabled: float64(bit(e.Enabled)),
		ramRoom:      float64(e.room.Available(cloud.RAM, 0)),
		cpuRoom:      float64(e.room.Available(cloud.CPU, 0)),
		diskRoom:     float64(e.room.Available(cloud.Disk, 0)),
		ioRoom:       float64(f.cfg.MaxIOOpsPerHost - e.IOOps),
		instanceRoom: float64(f.cfg.MaxInstancesPerHost - e.Instances),
		freeRAM:      float64(max(e.Total.RAMMiB-e.Used.RAMMiB, 0)),
		freeCPU:      max(float64(float64(e.Total.VCPUs)*e.room.Ratios.CPU)-float64(e.Used.VCPUs), 0),
		freeDisk:     float64(max(e.Total.DiskGiB-e.Used.DiskGiB, 0)),
		ioOps:        float64(max(e.IOOps, 0)),
	}
	for w := range weighers {
		multiplier := e.setting(weighers[w].name+cloud.MultiplierSuffix, float64(weighers[w].multiplier(f.cfg)))
		row[multipliers+column(w)], f.weighs[w] = multiplier, f.weighs[w] || multiplier != 0
	}
	return row
}

// With returns a fleet in which these hosts replace those of their names. It copies only the columns
// that change. If a host is new, the result is in the order of the names.
func (f *Fleet) With(hosts ...Host) *Fleet {
	if len(hosts) == 0 {
		return f
	}
	next := *f
	next.entries = slices.Clone(f.entries)
	var copied [columnCount]bool
	reclassed := false
	for _, h := range hosts {
		e := newEntry(h, f.cfg)
		i, known := f.byName[h.Name]
		if !known {
			next.entries = append(next.entries, e)
			continue
		}
		next.entries[i], reclassed = e, reclassed || !e.sameClasses(f.entries[i])
		for c, number := range next.numbers(e) {
			if number == next.columns[c][i] {
				continue
			}
			if !copied[c] {
				next.columns[c], copied[c] = slices.Clone(f.columns[c]), true
			}
			next.columns[c][i] = number
		}
	}
	if len(next.entries) > len(f.entries) {
		slices.SortFunc(next.entries, func(a, b *entry) int { return strings.Compare(a.Name, b.Name) })
	} else if !reclassed {
		return &next
	}
	return index(f.cfg, next.entries)
}

// Without returns a fleet that lacks the named hosts.
func (f *Fleet) Without(names ...string) *Fleet {
	gone := f.find(names)
	if len(gone) == 0 {
		return f
	}
	entries := slices.Clone(f.entries)
	for _, i := range gone {
		entries[i] = nil
	}
	return index(f.cfg, slices.DeleteFunc(entries, func(e *entry) bool { return e == nil }))
}

// Host finds a host by its name.
func (f *Fleet) Host(name string) (Host, bool) {
	i, known := f.byName[name]
	if !known {
		return Host{}, false
	}
	return f.entries[i].Host, true
}

// Hosts yields the hosts in order.
func (f *Fleet) Hosts() iter.Seq[Host] {
	return func(yield func(Host) bool) {
		for _, e := range f.entries {
			if !yield(e.Host) {
				return
			}
		}
	}
}

// find returns the sorted ids of the named hosts. It skips names that are not in the fleet.
func (f *Fleet) find(names []string) []id {
	ids := make([]id, 0, len(names))
	for _, name := range names {
		if i, known := f.byName[name]; known {
			ids = append(ids, i)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (f *Fleet) candidate(i id) wire.Candidate {
	e := f.entries[i]
	return wire.Candidate{
		Host: e.Name, Zone: e.Zone, Ratios: e.room.Ratios, Load: cloud.Load{Servers: e.Instances, Used: e.Used},
	}
}
