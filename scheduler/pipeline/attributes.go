package pipeline

// An attribute is a property of a host that seldom changes and that many hosts share, such as its zone. Hosts
// with the same value form a class, and a filter tests each class once instead of each host. The first
// attributes are the capabilities, numbered by their position.
type attribute int

const (
	zoneAttribute = attribute(len(capabilities)) + iota
	// guestAttribute is the guest types that a host supports, together with its hypervisor's version.
	guestAttribute
	metadataAttribute
	offersAttribute
	attributeCount
)

// classKey is equal for two hosts only if no filter on the attribute can tell them apart.
func (e *entry) classKey(t attribute) string {
	switch {
	case t == zoneAttribute:
		return e.zone
	case t == guestAttribute:
		return e.guestKey
	case t == metadataAttribute:
		return e.metadataKey
	case t == offersAttribute:
		return e.offers.Value()
	case capabilities[t].shared:
		return e.capabilities[t].text
	}
	return ""
}

func (e *entry) sameClasses(other *entry) bool {
	for t := range attributeCount {
		if e.classKey(t) != other.classKey(t) {
			return false
		}
	}
	return true
}

// classes groups a fleet's hosts by their value of one attribute.
type classes struct {
	// samples has one host of each class. The slice "of" maps a host's id to its class.
	samples []*entry
	of      []int32
}

func classify(entries []*entry, t attribute) classes {
	c, byKey := classes{of: make([]int32, len(entries))}, map[string]int32{}
	for i, e := range entries {
		class, known := byKey[e.classKey(t)]
		if !known {
			class = int32(len(c.samples))
			byKey[e.classKey(t)], c.samples = class, append(c.samples, e)
		}
		c.of[i] = class
	}
	return c
}

// byAttribute is like where, but runs the test once per class. The test must read only that attribute.
//
//go:noinline
func (f *Fleet) byAttribute(t attribute, passes func(*entry) bool) hostSet {
	c := &f.classes[t]
	verdicts := make([]bool, len(c.samples))
	for class, sample := range c.samples {
		verdicts[class] = passes(sample)
	}
	return func(ids []id) []id {
		kept, of := 0, c.of
		for _, i := range ids {
			ids[kept] = i
			kept += bit(verdicts[of[i]])
		}
		return ids[:kept]
	}
}
