package volumes

import (
	"maps"
	"slices"
	"strings"

	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// BackendSpec is the extra spec that chooses a type's backend.
const BackendSpec = "volume_backend_name"

// capabilities lists the extra specs that a backend meets, with the values that it meets.
func capabilities(backend cloud.Backend) map[string][]string {
	protocols := []string{string(backend)}
	if backend == cloud.RBDBackend {
		protocols = append(protocols, "ceph")
	}
	return map[string][]string{
		BackendSpec: {string(backend)}, "storage_protocol": protocols, "vendor_name": {"Ferry"},
		"multiattach": {"False"}, "replication_enabled": {"False"},
		"thin_provisioning_support": {"True"}, "provisioning:type": {"thin"},
	}
}

// unmet returns the first of some extra specs that a backend does not meet, or "".
func unmet(specs map[string]string, backend cloud.Backend) string {
	offered := capabilities(backend)
	for _, key := range slices.Sorted(maps.Keys(specs)) {
		wanted := strings.TrimSpace(strings.TrimPrefix(specs[key], "<is>"))
		meets := func(value string) bool { return strings.EqualFold(value, wanted) }
		if !slices.ContainsFunc(offered[strings.TrimPrefix(key, "capabilities:")], meets) {
			return key
		}
	}
	return ""
}

// backendFor returns the backend that extra specs choose.
func backendFor(specs map[string]string) cloud.Backend {
	if unmet(specs, cloud.LocalBackend) != "" && unmet(specs, cloud.RBDBackend) == "" ||
		specs[BackendSpec] == string(cloud.RBDBackend) {
		return cloud.RBDBackend
	}
	return cloud.LocalBackend
}

// checkDemands refuses a type that cannot be honoured. As in Cinder, any extra spec can be stored, and is judged
// when a volume is made.
func checkDemands(t *volumedb.Type) error {
	key := unmet(t.ExtraSpecs, t.Backend)
	if key == "" {
		return nil
	}
	return fault.New(fault.Invalid,
		"Volume type %s cannot be used: its extra spec %s asks for what the backend %s does not give.",
		t.Name, key, t.Backend)
}
