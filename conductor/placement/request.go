package placement

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/groups"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

func describe(server *serverdb.Server, flavor cloud.Flavor, hints cloud.Hints) wire.Placement {
	image := &server.Image
	return wire.Placement{
		ServerID: server.ID, ProjectID: server.ProjectID, Hints: hints, Base: image.Base.SHA256,
		ImageProperties: image.Properties, PropertySet: image.PropertySet,
		FlavorName: flavor.Name, Needs: flavor.Needs(image.Base), ExtraSpecs: flavor.ExtraSpecs,
	}
}

// ForCreate builds the placement request for a new server, and sets its RequestedZone. It refuses options
// that name a zone, a host, a group or a server which does not exist or which the caller cannot see.
func ForCreate(
	read *gorm.DB, caller cloud.Caller, server *serverdb.Server, options cloud.PlacementOptions, defaultZone string,
) (wire.Placement, error) {
	request := describe(server, server.Flavor, options.Hints)
	request.Zone, request.Host = options.Zone, options.Host
	if options.Host != "" {
		host, err := hosts.Get(read, options.Host)
		if err != nil {
			return request, fault.AsInvalid(err)
		}
		if options.ZoneOfHost {
			request.Zone = host.ZoneOr(defaultZone)
		}
	}
	server.RequestedZone = request.Zone
	if err := CheckZone(read, options.Zone, defaultZone); err != nil {
		return request, err
	}
	return request, checkHints(read, caller, options.Hints)
}

// CheckZone refuses a zone that no host is in.
func CheckZone(read *gorm.DB, zone, defaultZone string) error {
	if zone == "" {
		return nil
	}
	query := read.Where("zone = ?", zone)
	if zone == defaultZone {
		query = query.Or("zone = ''")
	}
	exists, err := db.Exists[hostdb.Host](query)
	if err != nil || exists {
		return err
	}
	return fault.New(fault.Invalid, "The requested availability zone is not available: no host is in zone %q.", zone)
}

func checkHints(read *gorm.DB, caller cloud.Caller, hints cloud.Hints) error {
	if hints.Group != "" {
		if _, err := groups.Find(read, caller, hints.Group); err != nil {
			return fault.AsInvalid(err)
		}
	}
	named := slices.Concat(hints.SameHost, hints.DifferentHost)
	if len(named) == 0 {
		return nil
	}
	found, err := db.All[serverdb.Server](read.Select("id", "project_id").
		Where("id IN ? AND vm_state <> ?", named, cloud.Deleted))
	if err != nil {
		return err
	}
	for _, id := range named {
		if !slices.ContainsFunc(found, func(s serverdb.Server) bool { return s.ID == id && caller.CanSee(s.ProjectID) }) {
			return fault.New(fault.Invalid, "Instance %s, which a scheduler hint names, could not be found.", id)
		}
	}
	return nil
}

// StoreHints stores a new server's hints, which makes it a member of its group. It belongs in the
// transaction that stores the server.
func StoreHints(tx *gorm.DB, caller cloud.Caller, request wire.Placement) error {
	if request.Hints.IsZero() {
		return nil
	}
	if group := request.Hints.Group; group != "" {
		if err := groups.Admit(tx, caller, group); err != nil {
			return err
		}
	}
	return tx.Create(&serverdb.ServerHint{
		ServerID: request.ServerID, GroupID: request.Hints.Group, Hints: request.Hints,
	}).Error
}

// ForMove builds the placement request for a server that is to have the given flavor. It uses the hints that
// the server was created with, and says where its standby is.
func ForMove(read *gorm.DB, server *serverdb.Server, flavor cloud.Flavor) (wire.Placement, error) {
	stored, hintsErr := db.One[serverdb.ServerHint](read.Where("server_id = ?", server.ID), nil)
	request := describe(server, flavor, stored.Hints)
	if flavor.SnapshotGiB > 0 { // An older agent would merge the snapshots away.
		request.Traits = wire.TaskCapabilities(string(wire.TakeSnapshot))
	}
	var err error
	request.Standby, err = standbyPlace(read, server)
	return request, cmp.Or(hintsErr, err)
}
