package interfaces

import (
	"cmp"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Address is one of a server's fixed or floating addresses.
type Address struct {
	// Network is the name of the port's network, also for a floating address.
	Network, MAC string
	IP           netip.Addr
	Floating     bool
	// Private means that the address is on an overlay, which no host is on.
	Private bool
}

// Summary is what a server's view shows of its ports.
type Summary struct {
	Addresses []Address
	// Groups names the security groups of any of the ports.
	Groups []string
}

type namedPort struct {
	ID, ServerID, NetworkID, NetworkName string
	MAC                                  string                `gorm:"column:mac"`
	Settings                             serverdb.PortSettings `gorm:"serializer:json"`
}

// Summarize maps the ids of servers to their summaries. It takes one statement, and two more if any port is under OVN.
func Summarize(read *gorm.DB, serverIDs ...string) (map[string]Summary, error) {
	ports, err := db.All[namedPort](read.Table("ports").
		Select("ports.id, server_id, network_id, mac, settings, COALESCE(networks.name, '') AS network_name").
		Joins("LEFT JOIN networks ON networks.id = network_id").Where("server_id IN ?", serverIDs).Order("position"))
	byServer, floating := map[string]Summary{}, map[string][]netip.Addr{}
	if err == nil && slices.ContainsFunc(ports, func(p namedPort) bool { return p.Settings.Bridge == "" }) {
		floating, err = floatingOf(read.Where("server_id IN ?", serverIDs))
		err = cmp.Or(err, addGroups(read, serverIDs, byServer))
	}
	for _, port := range ports {
		summary, label := byServer[port.ServerID], cmp.Or(port.NetworkName, port.NetworkID)
		private := port.Settings.Bridge+port.Settings.PhysicalNetwork == ""
		for _, ip := range fixedOf(port.Settings) {
			summary.Addresses = append(summary.Addresses, Address{Network: label, MAC: port.MAC, IP: ip, Private: private})
		}
		for _, ip := range floating[port.ID] {
			summary.Addresses = append(summary.Addresses, Address{Network: label, MAC: port.MAC, IP: ip, Floating: true})
		}
		byServer[port.ServerID] = summary
	}
	return byServer, err
}

func fixedOf(settings serverdb.PortSettings) (ips []netip.Addr) {
	for _, address := range (vm.NIC{Address: settings.Address, NetworkDetails: settings.NetworkDetails}).Addresses() {
		ips = append(ips, address.Address.Addr())
	}
	return ips
}

// floatingOf maps the ids of the ports that a query finds to their floating addresses.
func floatingOf(ports *gorm.DB) (map[string][]netip.Addr, error) {
	rows, err := db.All[networkdb.FloatingIP](ports.Select("port_id", "address").
		Joins("JOIN ports ON ports.id = port_id").Order("floating_ips.ordinal"))
	byPort := map[string][]netip.Addr{}
	for _, row := range rows {
		byPort[row.PortID] = append(byPort[row.PortID], row.Address)
	}
	return byPort, err
}

func addGroups(read *gorm.DB, serverIDs []string, byServer map[string]Summary) error {
	type member struct{ ServerID, ID, Name string }
	members, err := db.All[member](read.Table("port_groups").
		Distinct("server_id, security_groups.id, security_groups.name").
		Joins("JOIN ports ON ports.id = port_id").Joins("JOIN security_groups ON security_groups.id = group_id").
		Where("server_id IN ?", serverIDs).Order("security_groups.name"))
	for _, m := range members {
		byServer[m.ServerID] = Summary{Groups: append(byServer[m.ServerID].Groups, m.Name)}
	}
	return err
}

// ServersWith returns the ids of the servers that have a matching address, in one project or, with "", in all.
func ServersWith(read *gorm.DB, projectID string, matches func(netip.Addr) bool) (map[string]bool, error) {
	ports := func() *gorm.DB {
		if projectID == "" {
			return read.Where("server_id <> ''")
		}
		return read.Where("ports.project_id = ?", projectID)
	}
	floating, err := floatingOf(ports())
	if err != nil {
		return nil, err
	}
	found := map[string]bool{}
	return found, db.Each(ports(), func(port *serverdb.Port) bool {
		if slices.ContainsFunc(slices.Concat(fixedOf(port.Settings), floating[port.ID]), matches) {
			found[port.ServerID] = true
		}
		return true
	})
}
