package networks

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/netip"

	"gorm.io/gorm"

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

// RefreshSettings rewrites the Settings of all the ports of a network, after a change to it or to a subnet. It touches
// the ports whose settings changed.
func RefreshSettings(tx *gorm.DB, network *networkdb.Network) error {
	subnets, subnetsErr := SubnetsOf(tx, network.ID)
	ports, err := networkdb.Ports(tx.Where("network_id = ?", network.ID))
	if err := cmp.Or(subnetsErr, err); err != nil {
		return err
	}
	for i := range ports {
		port := &ports[i]
		settings := SettingsOf(network, subnets, port)
		was, _ := json.Marshal(port.Settings)
		if now, _ := json.Marshal(settings); bytes.Equal(was, now) {
			continue
		}
		port.Settings = settings
		if err := cmp.Or(networkdb.Save(tx, port, "settings"), TouchPort(tx, port)); err != nil {
			return err
		}
	}
	return nil
}
