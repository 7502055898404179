package demand

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
)

// dimension constrains the number of sockets, cores or threads. 0 means no constraint.
type dimension struct{ exactly, most int }

func (d dimension) allows(n int) bool { return cmp.Or(d.exactly, n) == n && n <= cmp.Or(d.most, n) }

// topology prefers few threads and then many sockets, as Nova does. If no layout fits exactly it refuses,
// whereas Nova would take the nearest one.
func (r *request) topology() cloud.Topology {
	var asked []string
	read := func(pairs map[string]string, key string) int {
		if pairs[key] != "" {
			asked = append(asked, fmt.Sprint(key, "=", number(pairs[key])))
		}
		return number(pairs[key])
	}
	exact, prefix := r.specs, "hw:cpu_"
	if r.properties["hw_cpu_sockets"]+r.properties["hw_cpu_cores"]+r.properties["hw_cpu_threads"] != "" {
		exact, prefix = r.properties, "hw_cpu_"
	}
	readDimension := func(name string) dimension {
		exactly := read(exact, prefix+name)
		ofFlavor := read(r.specs, "hw:cpu_max_"+name)
		ofImage := read(r.properties, "hw_cpu_max_"+name)
		return dimension{exactly, min(cmp.Or(ofFlavor, ofImage), cmp.Or(ofImage, ofFlavor))}
	}
	sockets, cores, threads := readDimension("sockets"), readDimension("cores"), readDimension("threads")
	if len(asked) == 0 {
		return cloud.Topology{}
	}
	vcpus := int(r.flavor.VCPUs)
	for t := 1; t <= vcpus && vcpus <= maxVCPUs; t++ {
		for c := 1; vcpus%t == 0 && c <= vcpus/t; c++ {
			s := vcpus / t / c
			if s*c*t == vcpus && sockets.allows(s) && cores.allows(c) && threads.allows(t) {
				return cloud.Topology{Sockets: s, Cores: c, Threads: t}
			}
		}
	}
	r.refuse("The %d vCPUs of flavor %s cannot be laid out with %s.", vcpus, r.flavor.Name, strings.Join(asked, ", "))
	return cloud.Topology{}
}
