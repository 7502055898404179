package pipeline

// A trait is something that seldom changes, and that many hosts have alike. A filter on one judges
// each of its forms once, instead of each host. The first traits are the capabilities, by position.
type trait int

const (
	zoneTrait = trait(len(capabilities)) + iota
	// guestTrait is the kinds of guest that a host supports, and its hypervisor's version.
	guestTrait
	metadataTrait
	offersTrait
	traitCount
)

// form is equal for two hosts only if no filter on the trait can tell them apart.
func (e *entry) form(t trait) string {
	switch {
	case t == zoneTrait:
		return e.zone
	case t == guestTrait:
		return e.guestForm
	case t == metadataTrait:
		return e.metadataForm
	case t == offersTrait:
		return e.offers.Value()
	case capabilities[t].shared:
		return e.capabilities[t].text
	}
	return ""
}

func (e *entry) alike(other *entry) bool {
	for t := range traitCount {
		if e.form(t) != other.form(t) {
			return false
		}
	}
	return true
}

// classes sorts a fleet's hosts by the form of one trait.
type classes struct {
	// samples has one host of each class, and of gives each host's class.
	samples []*entry
	of      []int32
}

func classify(entries []*entry, t trait) classes {
	c, byForm := classes{of: make([]int32, len(entries))}, map[string]int32{}
	for i, e := range entries {
		class, known := byForm[e.form(t)]
		if !known {
			class = int32(len(c.samples))
			byForm[e.form(t)], c.samples = class, append(c.samples, e)
		}
		c.of[i] = class
	}
	return c
}

// byTrait is where, for a test that reads nothing but the trait.
//
//go:noinline
func (f *Fleet) byTrait(t trait, passes func(*entry) bool) hostSet {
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
