package networks

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// SettingsOf derives what a port's guest and host need to know. An address that network.flat no longer covers keeps
// the settings that it had.
func SettingsOf(network *networkdb.Network, subnets []networkdb.Subnet, port *networkdb.Port) serverdb.PortSettings {
	settings := serverdb.PortSettings{Bridge: network.Bridge}
	if network.UnderOVN() {
		// While a network is brought under OVN, each port stays on the bridge until it is switched.
		settings.Bridge = port.Settings.Bridge
	}
	if settings.Bridge == "" {
		settings.PhysicalNetwork, settings.MTU = network.PhysicalNetwork, network.MTU
	}
	var addresses []vm.NICAddress
	for _, ip := range port.IPs {
		if s := SubnetWith(subnets, network.ID, ip); s != nil {
			addresses = append(addresses, vm.NICAddress{
				Address: netip.PrefixFrom(ip, s.CIDR.Bits()), Gateway: s.Gateway, DNS: s.DNS, Routes: s.Routes,
			})
			continue
		}
		for _, old := range port.Device().NIC().Addresses() {
			if old.Address.Addr() == ip {
				addresses = append(addresses, old)
			}
		}
	}
	if len(addresses) > 0 {
		first := addresses[0]
		settings.Address, settings.Gateway = first.Address, first.Gateway
		settings.DNS, settings.Routes = first.DNS, first.Routes
	}
	if len(addresses) > 1 {
		settings.MoreAddresses = addresses[1:]
	}
	return settings
}

// refreshSettings rewrites the Settings of a network's ports after a change to it or to a subnet, and returns the
// ports. It writes many in one statement, since all changes to networks wait for it.
func refreshSettings(tx *gorm.DB, network *networkdb.Network) ([]networkdb.Port, error) {
	const perStatement = 200
	subnets, subnetsErr := SubnetsOf(tx, network.ID)
	ports, err := networkdb.Ports(portsOn(tx, network).
		Select("id", "network_id", "mac", "settings", "device_id", "device_owner"))
	if err := cmp.Or(subnetsErr, err); err != nil {
		return nil, err
	}
	for chunk := range slices.Chunk(ports, perStatement) {
		var ids []string
		var cases []any
		for i := range chunk {
			was, _ := json.Marshal(chunk[i].Settings)
			if now, _ := json.Marshal(SettingsOf(network, subnets, &chunk[i])); !bytes.Equal(was, now) {
				ids, cases = append(ids, chunk[i].ID), append(cases, chunk[i].ID, string(now))
			}
		}
		if len(ids) == 0 {
			continue
		}
		settings := gorm.Expr("CASE id"+strings.Repeat(" WHEN ? THEN ?", len(ids))+" END", cases...)
		err := tx.Exec("UPDATE ports SET settings = ?, revision = revision + 1, updated_at = ? WHERE id IN ?",
			settings, db.Now(), ids).Error
		if err != nil {
			return nil, err
		}
	}
	return ports, nil
}

// spread passes a change of a network or a subnet on to its ports and routers.
func spread(tx *gorm.DB, network *networkdb.Network) error {
	ports, err := refreshSettings(tx, network)
	var portIDs, routerIDs []string
	for i := range ports {
		if port := &ports[i]; port.UnderOVN() && port.DeviceOwner != networkdb.OwnerFloatingIP {
			portIDs = append(portIDs, port.ID)
		}
		if ports[i].OfRouter() {
			routerIDs = append(routerIDs, ports[i].DeviceID)
		}
	}
	return cmp.Or(err, networkdb.Touch(tx, networkdb.KindNetwork, network.ID),
		networkdb.Touch(tx, networkdb.KindRouter, routerIDs...), networkdb.Touch(tx, networkdb.KindPort, portIDs...))
}
