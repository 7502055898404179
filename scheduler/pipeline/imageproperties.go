package pipeline

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/cloud/hostfacts"
)

// guestTypeProperties pairs each property with the older name that Glance images still carry.
var guestTypeProperties = [][2]string{
	{"hw_architecture", "architecture"}, {"img_hv_type", "hypervisor_type"}, {"hw_vm_mode", "vm_mode"},
}

var guestTypeAliases = map[string]string{
	"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64",
	"i386": "i686", "i486": "i686", "i586": "i686", "x86": "i686", "x86_32": "i686",
	"hv": "hvm", "pv": "xen",
}

// imagePropertiesFilter is ImagePropertiesFilter. One of the host's supported guest types must have every
// architecture, hypervisor type and VM mode that the image asks for. The hypervisor's version is checked only
// if the image asks for one of those.
func imagePropertiesFilter(f *Fleet, r *Request) []check {
	var wanted, asked []string
	for _, names := range guestTypeProperties {
		value := strings.ToLower(cmp.Or(r.ImageProperties[names[0]], r.ImageProperties[names[1]]))
		if value != "" {
			wanted = append(wanted, cmp.Or(guestTypeAliases[value], value))
			asked = append(asked, names[0]+"="+value)
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	versions := cmp.Or(r.ImageProperties["img_hv_requested_version"], r.ImageProperties["hypervisor_version_requires"])
	if versions != "" {
		asked = append(asked, "img_hv_requested_version="+versions)
	}
	versionFits := parseVersionRange(versions)
	hasAll := func(t hostfacts.GuestType) bool {
		return !slices.ContainsFunc(wanted, func(v string) bool { return v != t.Arch && v != t.Hypervisor && v != t.Mode })
	}
	return []check{{
		keep: f.byAttribute(guestAttribute, func(e *entry) bool {
			return versionFits(e.Facts.HypervisorVersion) && slices.ContainsFunc(e.Facts.Supported, hasAll)
		}),
		summary: "does not support the image's " + strings.Join(asked, ", "),
	}}
}

var versionBound = regexp.MustCompile(`^\s*(==|!=|<=|>=|<|>)\s*(\d{1,6})(?:\.(\d{1,3}))?(?:\.(\d{1,3}))?\s*$`)

// parseVersionRange parses comparisons such as ">=6.2,<8". A range that cannot be parsed matches no version.
func parseVersionRange(text string) func(version int64) bool {
	var bounds []func(int64) bool
	for term := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		match := versionBound.FindStringSubmatch(term)
		if match == nil {
			return func(int64) bool { return false }
		}
		var limit int64
		for _, part := range match[2:] {
			n, _ := strconv.ParseInt(part, 10, 64) // a part that is left out is 0
			limit = limit*1000 + n
		}
		holds := orderings[match[1]]
		bounds = append(bounds, func(version int64) bool { return holds(cmp.Compare(version, limit)) })
	}
	return func(version int64) bool {
		return !slices.ContainsFunc(bounds, func(within func(int64) bool) bool { return !within(version) })
	}
}
