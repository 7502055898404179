package demand

import "strings"

// RequiresQuiesce reports whether an image's guests may be copied while they run only with their filesystems frozen.
func RequiresQuiesce(properties map[string]string) bool {
	return isTrue(strings.TrimSpace(properties["os_require_quiesce"]))
}
