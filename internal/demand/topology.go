package demand

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
)

// dimension is what is asked of the sockets, the cores or the threads. 0 leaves a number open.
type dimension struct{ exactly, most int }

func (d dimension) allows(n int) bool { return cmp.Or(d.exactly, n) == n && n <= cmp.Or(d.most, n) }

// topology prefers few threads and then many sockets, as Nova does. Where Nova would settle for the nearest layout, it refuses.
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
		exactly, ofFlavor, ofImage := read(exact, prefix+name), read(r.specs,
			"hw:cpu_max_"+name), read(r.properties, "hw_cpu_max_"+name)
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
