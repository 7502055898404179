package serverapi

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/fault"
)

const (
	lacksVolumeProxy = "Nova's proxy for volumes; use the Block Storage API"
	lacksConsoles    = "remote consoles; `ferry server console` attaches to the serial port"
	lacksPorts       = "this way of changing a server's networks; attach an interface, or change its port"
	lacksPasswords   = "setting or reading a guest's password"
)

// unsupportedActions maps each server action that Ferry lacks to the feature that its refusal names.
var unsupportedActions = map[string]string{
	"changePassword":      lacksPasswords,
	"os-getVNCConsole":    lacksConsoles,
	"os-getSPICEConsole":  lacksConsoles,
	"os-getSerialConsole": lacksConsoles,
	"os-getRDPConsole":    lacksConsoles,
	"addFixedIp":          lacksPorts,
	"removeFixedIp":       lacksPorts,
	"resetNetwork":        lacksPorts,
	"injectNetworkInfo":   lacksPorts,
	"trigger_crash_dump":  "crash dumps",
}

// unsupportedPaths does the same for routes. Each entry also covers every path below it.
var unsupportedPaths = map[string]string{
	"/os-volumes":                       lacksVolumeProxy,
	"/os-volumes_boot":                  lacksVolumeProxy,
	"/os-snapshots":                     lacksVolumeProxy,
	"/os-assisted-volume-snapshots":     lacksVolumeProxy,
	"/os-hosts":                         "os-hosts; use os-services and os-hypervisors",
	"/os-tenant-networks":               "tenant networks; use os-networks",
	"/os-console-auth-tokens":           lacksConsoles,
	"/os-server-external-events":        "events from Neutron or Cinder",
	"/os-instance_usage_audit_log":      "the usage audit task",
	"/os-aggregates/{aggregate}/images": "caching images ahead; a host fetches one before it needs it",
	"/servers/{id}/remote-consoles":     lacksConsoles,
	"/servers/{id}/os-server-password":  lacksPasswords,
	"/servers/{id}/diagnostics":         "diagnostics",
	"/servers/{id}/topology":            "NUMA topologies",
}

// notSupported answers a GET with 404, which clients take for "there is none", and any other method with 400.
func (a *api) notSupported(feature string) nova.Handler {
	return func(r *nova.Request) (rest.Reply, error) {
		var err error
		if r.Var("id") != "" {
			_, err = a.server(r)
		}
		kind := fault.Invalid
		if r.Method == http.MethodGet {
			kind = fault.NotFound
		}
		return rest.Reply{}, cmp.Or(err, error(fault.New(kind, "Ferry does not support %s.", feature)))
	}
}

func (a *api) addUnsupported(add nova.AddRouteFunc) {
	for _, path := range slices.Sorted(maps.Keys(unsupportedPaths)) {
		read, write := rest.Reader, rest.Member
		if strings.Contains(path, "aggregates") {
			read, write = rest.Admin, rest.Admin
		}
		add(rest.Get, path+"{rest:(?:/.*)?}", read, a.notSupported(unsupportedPaths[path]))
		for _, method := range []rest.RouteFunc{rest.Post, rest.Put, rest.Delete} {
			add(method, path+"{rest:(?:/.*)?}", write, a.notSupported(unsupportedPaths[path]))
		}
	}
}
