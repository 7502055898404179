package networks

import (
	"crypto/rand"
	"database/sql"
	"net"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
)

// ParseMAC returns a unicast MAC address in the form in which it is stored.
func ParseMAC(text string) (string, error) {
	const length, multicast = 6, 1
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != length {
		return "", networkdb.Invalid("%q is not a MAC address such as fa:16:3e:00:00:01.", text)
	} else if mac[0]&multicast != 0 || slices.Max(mac) == 0 {
		return "", networkdb.Invalid("The MAC address %s is not the unicast address of one interface.", mac)
	}
	return mac.String(), nil
}

// macIsTaken looks on one network, or on all if networkID is empty. A deleted server's addresses hold its MAC too.
func macIsTaken(tx *gorm.DB, networkID, mac string) (taken bool, err error) {
	const holders = "WHERE mac = @mac AND (@network = '' OR network_id = @network)"
	err = tx.Raw("SELECT EXISTS (SELECT 1 FROM ports "+holders+" ) OR EXISTS (SELECT 1 FROM addresses "+holders+" )",
		sql.Named("mac", mac), sql.Named("network", networkID)).Find(&taken).Error
	return taken, err
}

// randomMAC returns an unused, locally administered MAC address. Its prefix differs from those of Neutron and
// libvirt, whose guests may share the bridge.
func randomMAC(tx *gorm.DB) (string, error) {
	for {
		mac := net.HardwareAddr{0xfa, 0xfe, 0, 0, 0, 0}
		_, _ = rand.Read(mac[2:])
		if taken, err := macIsTaken(tx, "", mac.String()); err != nil || !taken {
			return mac.String(), err
		}
	}
}

// chosenMAC checks a MAC address that the caller picked.
func chosenMAC(tx *gorm.DB, caller cloud.Caller, network *networkdb.Network, text string) (string, error) {
	mac, err := ParseMAC(text)
	if err != nil {
		return "", err
	} else if !network.OwnedBy(caller) {
		return "", networkdb.Forbidden(
			"only the owner of network %s may choose a MAC address on it.",
			label(&network.Resource),
		)
	}
	if err := reclaim(tx.Where("mac = ?", mac)); err != nil {
		return "", err
	}
	scope := network.ID
	if !network.UnderOVN() {
		scope = "" // Several flat networks may share a bridge.
	}
	taken, err := macIsTaken(tx, scope, mac)
	if taken {
		err = networkdb.Conflict(
			"MacAddressInUse",
			"The MAC address %s is in use on network %s.",
			mac,
			label(&network.Resource),
		)
	}
	return mac, err
}
