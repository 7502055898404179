// Package interfaces gives servers their ports, and reads them as the Compute API shows them. Not for import by other
// programs.
package interfaces

import (
	"cmp"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/catalog/secgroups"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

// GiveAll gives a new server the ports that it asks for, and puts those that are made into the named groups. Call it in
// the transaction that stores the server.
func GiveAll(
	tx *gorm.DB, caller cloud.Caller, server *serverdb.Server, requests []cloud.PortRequest, groups []string,
) error {
	if len(requests)+len(groups) == 0 {
		return nil
	} else if err := networkdb.Lock(tx); err != nil {
		return err
	}
	g := giver{tx: tx, caller: caller, server: server, groups: groups}
	var given []networkdb.Port
	for _, request := range requests {
		port, err := g.give(request, len(given))
		if errors.Is(err, errNoNetwork) {
			continue
		} else if err != nil {
			return forCreate(err)
		}
		given = append(given, port)
	}
	return forCreate(g.requireGroupsApplied(given))
}

// Give gives a locked server one more port, after those that it has.
func Give(
	tx *gorm.DB, caller cloud.Caller, server *serverdb.Server, request cloud.PortRequest,
) (networkdb.Port, error) {
	var has struct{ Ports, NextPosition int }
	err := cmp.Or(networkdb.Lock(tx), tx.Model(&serverdb.Port{}).Where("server_id = ?", server.ID).
		Select("COUNT(*) AS ports, COALESCE(MAX(position), -1) + 1 AS next_position").Scan(&has).Error)
	if err != nil {
		return networkdb.Port{}, err
	} else if has.Ports >= vm.MaxNICs {
		return networkdb.Port{}, fault.New(fault.Forbidden, "Instance %s has %d interfaces, which is the limit.",
			server.ID, vm.MaxNICs)
	}
	g := giver{tx: tx, caller: caller, server: server}
	port, err := g.give(request, has.NextPosition)
	return port, withKind(withKind(err, "OverQuota", fault.Forbidden), "NetworkAmbiguous", fault.Invalid)
}

var errNoNetwork = fault.New(fault.Invalid, "The project has no network that it can use.")

type giver struct {
	tx     *gorm.DB
	caller cloud.Caller
	server *serverdb.Server
	groups []string
}

func (g giver) give(request cloud.PortRequest, position int) (port networkdb.Port, err error) {
	if request.PortID == "" {
		port, err = g.create(request, position)
	} else {
		port, err = g.bind(request, position)
	}
	// A kept port may have a tag from its last server.
	if err == nil && (request.Tag != "" || port.Kept) {
		err = g.tx.Model(&serverdb.Port{ID: port.ID}).Update("device_tag", request.Tag).Error
	}
	return port, err
}

func (g giver) bind(request cloud.PortRequest, position int) (networkdb.Port, error) {
	port, err := networks.GetPort(g.tx, g.caller, request.PortID)
	if err != nil {
		return port, err
	} else if cmp.Or(request.NetworkID, port.NetworkID) != port.NetworkID {
		return port, fault.New(fault.Invalid, "Port %s is not on network %s.", port.ID, request.NetworkID)
	}
	// No guest has the port, so it need not stay on the bridge of a network that has been brought under OVN.
	port.Settings.Bridge = ""
	err = networks.BindPort(g.tx, &port, g.server, position)
	return port, err
}

func (g giver) create(request cloud.PortRequest, position int) (port networkdb.Port, err error) {
	network, err := g.network(request.NetworkID)
	if err != nil {
		return port, err
	}
	var wanted networks.NewPort
	wanted.ProjectID, wanted.ServerID, wanted.Position = g.server.ProjectID, g.server.ID, position
	if request.IP.IsValid() {
		wanted.FixedIPs = []networks.FixedIP{{IP: request.IP}}
	}
	switch {
	case len(g.groups) == 0:
	case !network.UnderOVN():
		return port, fault.New(fault.Invalid, "Network %s is a flat bridge that is not under OVN, so it has no security "+
			"groups, not even default: a server there has no firewall but its own.", network.Name)
	case !network.PortSecurity:
		return port, fault.New(fault.Invalid, "Network %s has port security off, so security groups cannot be applied.",
			cmp.Or(network.Name, network.ID))
	default:
		if wanted.Groups, err = secgroups.Resolve(g.tx, g.server.ProjectID, g.groups); err != nil {
			return port, err
		}
	}
	if port, err = networks.CreatePort(g.tx, g.caller, network, wanted); err != nil {
		return port, err
	} else if len(port.IPs) == 0 {
		return port, fault.New(fault.Invalid, "Network %s requires a subnet in order to boot instances on.", network.ID)
	}
	return port, nil
}

func (g giver) network(id string) (*networkdb.Network, error) {
	if id != "" {
		network, err := networks.GetNetwork(g.tx, g.caller, id)
		return &network, err
	}
	network, err := networks.DefaultNetwork(g.tx, g.server.ProjectID)
	if err == nil && network == nil {
		return nil, errNoNetwork
	}
	return network, err
}

// requireGroupsApplied refuses groups that would protect nothing. As in Nova, a port that exists already keeps its own.
func (g giver) requireGroupsApplied(given []networkdb.Port) error {
	if len(g.groups) == 0 || slices.ContainsFunc(given, func(p networkdb.Port) bool { return !p.Kept }) {
		return nil
	} else if !slices.ContainsFunc(given, func(p networkdb.Port) bool { return p.PortSecurity }) {
		return fault.New(fault.Invalid,
			"The server has no port with port security, so it can be in no security group: it has no firewall but its own.")
	}
	ids, err := secgroups.Resolve(g.tx, g.server.ProjectID, g.groups)
	for _, port := range given {
		if err == nil && slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(port.Groups, id) }) {
			err = fault.New(fault.Invalid, "security_groups apply only to the ports that are made with the server, and "+
				"port %s is not in all of them. Put the port into the groups, or leave them out.", port.ID)
		}
	}
	return err
}

// forCreate gives an error the status with which Nova refuses a new server.
func forCreate(err error) error {
	return withKind(withKind(fault.AsInvalid(err), "OverQuota", fault.Forbidden),
		"IpAddressAlreadyAllocated", fault.Invalid)
}

// withKind changes the kind of one of Neutron's errors, and returns any other as it is.
func withKind(err error, name string, kind fault.Kind) error {
	if refusal, is := errors.AsType[*networkdb.Refusal](err); is && refusal.Type == name {
		return fault.New(kind, "%s", refusal.Fault.Message)
	}
	return err
}

// Free takes a port from a locked server whose guest does not have it.
func Free(tx *gorm.DB, serverID, portID string) error {
	return free(tx, tx.Where("server_id = ? AND id = ?", serverID, portID))
}

// FreeKept takes from a locked server with no guest the ports that were not made for it.
func FreeKept(tx *gorm.DB, serverID string) error {
	return free(tx, tx.Where("server_id = ? AND kept", serverID))
}

func free(tx, query *gorm.DB) error {
	if err := networkdb.Lock(tx); err != nil {
		return err
	}
	ports, err := db.All[networkdb.Port](query)
	for i := 0; err == nil && i < len(ports); i++ {
		err = networks.FreePort(tx, &ports[i])
	}
	return err
}
