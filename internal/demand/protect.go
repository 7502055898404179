package demand

import "strings"

// AsksForStandby reports whether a flavor's servers are to be protected.
func AsksForStandby(extraSpecs map[string]string) bool {
	return isTrue(strings.TrimSpace(extraSpecs["ferry:protect"]))
}
