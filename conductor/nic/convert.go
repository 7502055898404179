package nic

import (
	"cmp"
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Convert brings a flat network under OVN, with those of its ports that no server has.
func (s *Service) Convert(ctx context.Context, r wire.ConvertRequest) (result wire.Conversion, _ error) {
	if !s.cfg.Network.HasOVN() {
		return result, fault.New(fault.Invalid, "This cloud has no OVN: network.ovn_nb_connection is not set.")
	} else if err := requireProvider(s.DB.Read(ctx), r.PhysicalNetwork); err != nil {
		return result, err
	}
	defer s.ovn.Wake(ctx)
	err := s.DB.Tx(ctx, func(tx *gorm.DB) error {
		if err := networkdb.Lock(tx); err != nil {
			return err
		}
		network, err := networks.Convert(tx, r.Network, r.PhysicalNetwork, r.VLAN)
		if err != nil {
			return err
		}
		result.NetworkID = network.ID
		result.Bridged, err = switchUnused(tx, network.ID)
		return err
	})
	return result, err
}

// requireProvider catches a mistyped name, after which no new server on the network would find a host.
func requireProvider(read *gorm.DB, name string) error {
	hosts, err := db.All[hostdb.Host](read)
	needs := vm.NIC{NetworkDetails: vm.NetworkDetails{PhysicalNetwork: name}}.Needs()
	connected := func(host hostdb.Host) bool { return len(hosttrait.Missing(needs, host.Facts.Offers)) == 0 }
	if err == nil && !slices.ContainsFunc(hosts, connected) {
		return fault.New(fault.Conflict,
			"No host is an OVN chassis with the physical network %q in its ovn-bridge-mappings.", name)
	}
	return err
}

// switchUnused returns the ports that are left on the bridge.
func switchUnused(tx *gorm.DB, networkID string) (left []wire.BridgedPort, _ error) {
	ports, err := networkdb.Ports(tx.Where("network_id = ?", networkID).Order("server_id, position"))
	var serverIDs []string
	for i := 0; err == nil && i < len(ports); i++ {
		switch port := &ports[i]; {
		case port.UnderOVN():
		case port.ServerID == "":
			err = networks.LeaveBridge(tx, port, "")
		default:
			left = append(left, wire.BridgedPort{PortID: port.ID, ServerID: port.ServerID})
			serverIDs = append(serverIDs, port.ServerID)
		}
	}
	names, namesErr := servers.Names(tx, serverIDs)
	for i := range left {
		left[i].ServerName = names[left[i].ServerID]
	}
	return left, cmp.Or(err, namesErr)
}
