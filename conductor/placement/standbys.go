package placement

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

func standbyPlace(read *gorm.DB, server *serverdb.Server) (*wire.StandbyPlace, error) {
	standby, err := standbydb.Of(read, server.ID)
	if err != nil || standby.Copy == "" {
		return nil, err
	}
	claim, err := db.One[ledger.Claim](
		read.Where("server_id = ? AND host = ? AND purpose = ?", server.ID, standby.Host, ledger.Standby), nil)
	whole := standby.Serves(server) && (standby.Instant != nil || standby.Swapped)
	return &wire.StandbyPlace{Host: standby.Host, Held: claim.Holds, Whole: whole}, err
}

// ForStandby builds the placement request for a standby: another host in the guest's zone, which could run the
// server.
func ForStandby(read *gorm.DB, server *serverdb.Server, zone string) (wire.Placement, error) {
	request, err := ForMove(read, server, server.Flavor)
	machine, machineErr := serverdb.MachineOf(read, server, server.Flavor)
	request.Require(machine)
	request.Traits = hosttrait.Set(append(request.Traits, wire.TaskCapabilities(string(wire.Promote))...))
	request.ForStandby, request.Zone = true, zone
	request.Source = &wire.Source{Host: server.Host, Stay: wire.StayNever}
	// The servers that this hint names are on the guest's own host.
	request.Hints.SameHost = nil
	return request, cmp.Or(err, machineErr)
}

// OnStandby narrows a request from ForMove to the standby's host, for a promotion. It leaves out the rules that
// would tie the server to its dead host: a same_host hint, and an affinity group, whose standbys are together.
func OnStandby(read *gorm.DB, request *wire.Placement) error {
	if request.Standby == nil {
		return fault.New(fault.Conflict, "Instance %s has no standby.", request.ServerID)
	}
	request.Host, request.Hints.SameHost = request.Standby.Host, nil
	group, err := ledger.GroupClaims(read, read, request.Hints.Group)
	if group.Policy == cloud.Affinity {
		request.Hints.Group = ""
	}
	return err
}
