package demand

import (
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

// FailoverPriorityKey is the extra spec, and the key of metadata, that orders the servers of a dead host.
const FailoverPriorityKey = "ferry:failover_priority"

var priorities = between(-1000, 1000)

// CheckMetadata refuses a server's metadata if it has a priority that could not be honoured.
func CheckMetadata(metadata map[string]string) error {
	if value := metadata[FailoverPriorityKey]; value != "" && !priorities.accepts(value) {
		return fault.New(fault.Invalid, "The metadata %s=%.40q must be %s.",
			FailoverPriorityKey, value, priorities.description)
	}
	return nil
}

// FailoverPriority is that of a server's metadata, or else its flavor's, or else 0.
func FailoverPriority(metadata, extraSpecs map[string]string) int {
	for _, value := range []string{metadata[FailoverPriorityKey], extraSpecs[FailoverPriorityKey]} {
		if priorities.accepts(value) {
			priority, _ := strconv.Atoi(strings.TrimSpace(value))
			return priority
		}
	}
	return 0
}
