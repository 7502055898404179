package networks

import (
	"crypto/rand"
	"encoding/hex"
	"net"
	"net/netip"
	"slices"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

// Network is a flat network and its id.
type Network struct {
	ID string
	config.FlatNetwork
}

// Catalog lists the networks, the default first.
type Catalog []Network

// New returns the configured networks. Each id is derived from the network's name, so all roles agree on it.
func New(cfg config.Network) Catalog {
	catalog := make(Catalog, len(cfg.Flat))
	for i, flat := range cfg.Flat {
		catalog[i] = Network{uuid.NewSHA1(uuid.NameSpaceURL, []byte("urn:ferry:network:"+flat.Name)).String(), flat}
	}
	return catalog
}

// Get finds a network by its id.
func (c Catalog) Get(id string) (Network, error) {
	at := slices.IndexFunc(c, func(n Network) bool { return n.ID == id })
	if at < 0 {
		return Network{}, fault.New(fault.NotFound, "Network %s could not be found.", id)
	}
	return c[at], nil
}

const addressLock = "addresses"

// Assign allocates a port for each request of a new server. Call it in the transaction that stores the
// server.
func (c Catalog) Assign(tx *gorm.DB, serverID string, requests []cloud.PortRequest) (ports []cloud.Port, err error) {
	for _, request := range requests {
		network, err := c.Get(request.NetworkID)
		switch {
		case request.NetworkID == "" && len(c) == 0:
			continue
		case request.NetworkID == "":
			network = c[0]
		case err != nil:
			return nil, fault.AsInvalid(err)
		}
		port, err := network.assign(tx, serverID, request.IP)
		if err != nil {
			return nil, err
		}
		ports = append(ports, port)
	}
	return ports, nil
}

func (n Network) assign(tx *gorm.DB, serverID string, ip netip.Addr) (port cloud.Port, err error) {
	if err := db.Lock(tx, addressLock); err != nil {
		return port, err
	}
	if ip.IsValid() {
		err = n.checkFree(tx, ip)
	} else {
		ip, err = n.nextFree(tx)
	}
	if err != nil {
		return port, err
	}
	mac, err := freeMAC(tx)
	if err != nil {
		return port, err
	}
	port = cloud.Port{NetworkID: n.ID, Network: n.Name, IP: ip, MAC: mac}
	return port, record(tx, serverID, port)
}

func record(tx *gorm.DB, serverID string, port cloud.Port) error {
	return tx.Create(&serverdb.Address{
		NetworkID: port.NetworkID, Number: number(port.IP), MAC: port.MAC, ServerID: serverID,
	}).Error
}

func number(ip netip.Addr) string {
	bytes := ip.As16()
	return hex.EncodeToString(bytes[:])
}

func (n Network) offers(ip netip.Addr) bool {
	first, last := n.Pool()
	return ip.IsValid() && !ip.Less(first) && !last.Less(ip) && ip != n.Gateway && !slices.Contains(n.DNS, ip)
}

// reclaim frees the addresses of deleted servers. It skips a server that still has a claim, because its guest
// may still be running on a host that is not answering.
func (n Network) reclaim(tx *gorm.DB) error {
	return tx.Where("network_id = ? AND server_id IN (SELECT id FROM servers WHERE vm_state = ?) AND server_id NOT IN (SELECT server_id FROM claims)",
		n.ID, cloud.Deleted).
		Delete(&serverdb.Address{}).
		Error
}

func (n Network) checkFree(tx *gorm.DB, ip netip.Addr) error {
	if !n.offers(ip) {
		first, last := n.Pool()
		return fault.New(fault.Invalid,
			"Fixed IP %s is not one that network %s offers: those are %s to %s, less its gateway and name servers.",
			ip, n.Name, first, last)
	}
	if err := n.reclaim(tx); err != nil {
		return err
	}
	taken, err := db.Exists[serverdb.Address](tx.Where("network_id = ? AND number = ?", n.ID, number(ip)))
	if taken {
		return fault.New(fault.Invalid, "Fixed IP %s is already in use.", ip)
	}
	return err
}

// nextFree returns the address after the highest one allocated, and looks for gaps only once it reaches the
// end of the pool. An address is therefore reused late, when neighbours have forgotten its old MAC.
func (n Network) nextFree(tx *gorm.DB) (netip.Addr, error) {
	first, last := n.Pool()
	inPool := func() *gorm.DB {
		return tx.Model(&serverdb.Address{}).
			Where("network_id = ? AND number BETWEEN ? AND ?", n.ID, number(first), number(last))
	}
	highest, err := db.One[serverdb.Address](inPool().Order("number DESC"), nil)
	if err != nil {
		return netip.Addr{}, err
	}
	from := first
	if bytes, _ := hex.DecodeString(highest.Number); len(bytes) == net.IPv6len {
		from = netip.AddrFrom16([net.IPv6len]byte(bytes)).Unmap().Next()
	}
	if ip, found := n.firstFree(from, nil); found {
		return ip, nil
	}
	var taken []string
	if err := n.reclaim(tx); err != nil {
		return netip.Addr{}, err
	}
	if err := inPool().Order("number").Pluck("number", &taken).Error; err != nil {
		return netip.Addr{}, err
	}
	ip, found := n.firstFree(first, taken)
	if !found {
		return ip, fault.New(fault.Conflict, "Network %s has no free address: all %d from %s to %s are in use.",
			n.Name, len(taken), first, last)
	}
	return ip, nil
}

func (n Network) firstFree(from netip.Addr, sortedTaken []string) (netip.Addr, bool) {
	_, last := n.Pool()
	for ip := from; ip.IsValid() && !last.Less(ip); ip = ip.Next() {
		if _, taken := slices.BinarySearch(sortedTaken, number(ip)); !taken && n.offers(ip) {
			return ip, true
		}
	}
	return netip.Addr{}, false
}

// freeMAC returns an unused, locally administered MAC address. Its prefix differs from those of Neutron and
// libvirt, whose guests may share the bridge.
func freeMAC(tx *gorm.DB) (string, error) {
	for {
		mac := net.HardwareAddr{0xfa, 0xfe, 0, 0, 0, 0}
		_, _ = rand.Read(mac[2:])
		taken, err := db.Exists[serverdb.Address](tx.Where("mac = ?", mac.String()))
		if err != nil || !taken {
			return mac.String(), err
		}
	}
}

// NICs turns ports into NICs by adding their networks' settings.
func (c Catalog) NICs(ports []cloud.Port) (nics []vm.NIC, err error) {
	for _, port := range ports {
		n, err := c.Get(port.NetworkID)
		if err != nil {
			return nil, err
		}
		nics = append(nics, vm.NIC{
			NetworkID: n.ID,
			Bridge:    n.Bridge,
			MAC:       port.MAC,
			Address:   netip.PrefixFrom(port.IP, n.CIDR.Bits()),
			Gateway:   n.Gateway,
			DNS:       n.DNS,
		})
	}
	return nics, nil
}

// RestorePorts is the inverse of NICs. It records the addresses of a guest that already uses them, but whose
// records have been lost.
func (c Catalog) RestorePorts(tx *gorm.DB, serverID string, nics []vm.NIC) (ports []cloud.Port, err error) {
	if err := db.Lock(tx, addressLock); err != nil {
		return nil, err
	}
	for _, nic := range nics {
		n, err := c.Get(nic.NetworkID)
		if err != nil {
			return nil, fault.New(fault.Conflict, "Server %s is on bridge %s, in a network that network.flat no longer has.",
				serverID, nic.Bridge)
		}
		port := cloud.Port{NetworkID: n.ID, Network: n.Name, IP: nic.Address.Addr(), MAC: nic.MAC}
		if err := n.reclaim(tx); err != nil {
			return nil, err
		}
		holder, err := db.One[serverdb.Address](tx.Where("network_id = ? AND number = ?", n.ID, number(port.IP)), nil)
		if holder.ServerID != "" {
			err = fault.New(
				fault.Conflict,
				"Server %s has the address %s, which is recorded for server %s. If that one is gone, delete it, and repair again.",
				serverID,
				port.IP,
				holder.ServerID,
			)
		}
		if err != nil {
			return nil, err
		}
		if err := record(tx, serverID, port); err != nil {
			return nil, err
		}
		ports = append(ports, port)
	}
	return ports, nil
}
