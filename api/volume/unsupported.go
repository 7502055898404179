package volume

import (
	"maps"
	"net/http"
	"slices"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/fault"
)

const (
	lacksBackups     = "backups of single volumes; `ferry backup` saves a server with its local volumes"
	lacksTransfers   = "transfers of volumes between projects"
	lacksGroups      = "groups of volumes"
	lacksQoS         = "QoS specs"
	lacksEncryption  = "encryption of volumes"
	lacksManaging    = "managing or unmanaging storage that it did not make"
	lacksConnections = "connecting to a volume from outside; attach it with os-attach or through the Compute API"
	lacksServices    = "Cinder's services, clusters and pools; use `ferry host`"
)

// unsupportedActions maps each action that Ferry lacks to the feature that its refusal names.
var unsupportedActions = map[string]string{
	"revert":                       "reverting a volume to a snapshot; make a new volume from the snapshot",
	"os-reimage":                   "os-reimage; rebuild the server, or make a new volume from the image",
	"os-unmanage":                  lacksManaging,
	"os-initialize_connection":     lacksConnections,
	"os-terminate_connection":      lacksConnections,
	"os-begin_detaching":           lacksConnections,
	"os-roll_detaching":            lacksConnections,
	"os-migrate_volume_completion": "swapping volumes",
}

// unsupportedPaths does the same for routes. Each entry also covers every path below it.
var unsupportedPaths = map[string]string{
	"/backups": lacksBackups, "/os-volume-transfer": lacksTransfers, "/volume-transfers": lacksTransfers,
	"/groups": lacksGroups, "/group_types": lacksGroups, "/group_snapshots": lacksGroups,
	"/consistencygroups": lacksGroups, "/cgsnapshots": lacksGroups, "/qos-specs": lacksQoS,
	"/os-volume-manage": lacksManaging, "/os-snapshot-manage": lacksManaging,
	"/manageable_volumes": lacksManaging, "/manageable_snapshots": lacksManaging,
	"/attachments": lacksConnections, "/os-services": lacksServices, "/clusters": lacksServices,
	"/workers": lacksServices, "/scheduler-stats": lacksServices, "/capabilities": lacksServices,
	"/resource_filters": "listing its filters; a list refuses one that it lacks",
}

// emptyLists maps paths to the keys of their lists. Horizon reads these before it shows a volume.
var emptyLists = map[string]string{
	"/backups": "backups", "/os-volume-transfer": "transfers", "/groups": "groups", "/group_types": "group_types",
	"/group_snapshots": "group_snapshots", "/qos-specs": "qos_specs",
}

func lacks(kind fault.Kind, feature string) error {
	return fault.New(kind, "Ferry does not support %s.", feature)
}

// notSupported answers a GET with 404, which clients take for "there is none", and any other method with 400.
func notSupported(path string) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		if r.Method != http.MethodGet {
			return rest.Reply{}, lacks(fault.Invalid, unsupportedPaths[path])
		} else if below := r.Var("rest"); emptyLists[path] != "" && (below == "" || below == "/detail") {
			return rest.OK(emptyLists[path], [0]struct{}{}), nil
		}
		return rest.Reply{}, lacks(fault.NotFound, unsupportedPaths[path])
	}
}

// typeEncryption says that a type has none, and refuses to give it any.
func (a *api) typeEncryption(r *rest.Request) (rest.Reply, error) {
	_, err := a.volumeType(r)
	if err == nil && r.Method != http.MethodGet {
		err = lacks(fault.Invalid, lacksEncryption)
	}
	return rest.Reply{Status: http.StatusOK, Body: struct{}{}}, err
}

func (a *api) volumeEncryption(r *rest.Request) (rest.Reply, error) {
	_, err := a.volume(r)
	return rest.OK("encryption_key_id", nova.Null), err
}

func (a *api) unsupportedRoutes() []rest.Route {
	const below = "{rest:(?:/.*)?}"
	changes := []rest.RouteFunc{rest.Post, rest.Put, rest.Delete}
	routes := []rest.Route{rest.Get("/volumes/{id}/encryption", rest.Reader, a.volumeEncryption)}
	for _, method := range append(changes, rest.Get) {
		routes = append(routes, method("/types/{id}/encryption"+below, rest.Admin, a.typeEncryption))
	}
	for _, path := range slices.Sorted(maps.Keys(unsupportedPaths)) {
		routes = append(routes, rest.Get(path+below, rest.Reader, notSupported(path)))
		for _, method := range changes {
			routes = append(routes, method(path+below, rest.Member, notSupported(path)))
		}
	}
	return routes
}
