package target

import (
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud/execution"
)

// listGrains are lists in Salt. Here they are strings with commas between the items. A pattern matches such a
// grain if it matches any item.
var listGrains = []string{"ipv4", "ipv6", "osrelease_info"}

// Grain returns one of a minion's grains. A minion of the first release reports no os_family, so that grain
// is derived from os. Otherwise `not G@os_family:Debian` would match such a minion even on Debian.
func (m *Minion) Grain(key string) (value string, has bool) {
	value, has = m.Grains[key]
	if !has && key == "os_family" {
		value = execution.OSFamily(m.Grains["os"])
		has = value != ""
	}
	return value, has
}

func (t *Target) grainMatcher(text string) (matcher, error) {
	key, matches, err := parsePair(text)
	t.Grains = append(t.Grains, key)
	isList := slices.Contains(listGrains, key)
	return func(m *Minion) bool {
		value, has := m.Grain(key)
		return has && (matches(value) || isList && slices.ContainsFunc(strings.Split(value, ","), matches))
	}, err
}
