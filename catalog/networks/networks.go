// Package networks keeps networks, subnets and ports, and deals out their addresses. A function that takes a
// transaction needs one that holds networkdb.Lock, unless it says otherwise. Not for import by other programs.
package networks

import (
	"cmp"
	"regexp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
)

const (
	minMTU     = 68
	minIPv6MTU = 1280
	maxVLAN    = 4094
)

// physicalName leaves out the colon and the comma, which part a host's bridge mappings.
var physicalName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// ValidateSegment checks a network's type, physical network and VLAN, and that no other network has them.
func ValidateSegment(read *gorm.DB, network *networkdb.Network) error {
	switch {
	case network.Type == networkdb.Geneve && (network.PhysicalNetwork != "" || network.VLAN != 0):
		return networkdb.Invalid(
			"Only a network of the provider:network_type flat or vlan has a physical network or a segment.",
		)
	case network.Type == networkdb.Geneve:
		return nil
	case network.Type != networkdb.Flat && network.Type != networkdb.VLAN:
		return networkdb.Invalid(
			"The provider:network_type %q is not supported. These are: geneve, flat, vlan.",
			network.Type,
		)
	case !physicalName.MatchString(network.PhysicalNetwork):
		return networkdb.Invalid("A %s network needs a provider:physical_network of 1 to 63 letters, digits, dots, dashes "+
			"and underscores.", network.Type)
	case network.Type == networkdb.Flat && network.VLAN != 0:
		return networkdb.Invalid("A flat network has no provider:segmentation_id.")
	case network.Type == networkdb.VLAN && (network.VLAN < 1 || network.VLAN > maxVLAN):
		return networkdb.Invalid("A vlan network needs a provider:segmentation_id from 1 to %d.", maxVLAN)
	}
	other, err := db.One[networkdb.Network](read.
		Where("physical_network = ? AND vlan = ? AND id <> ?", network.PhysicalNetwork, network.VLAN, network.ID), nil)
	switch {
	case other.ID == "":
		return err
	case network.Type == networkdb.Flat:
		return networkdb.Conflict("FlatNetworkInUse", "Physical network %s is in use by the flat network %s.",
			network.PhysicalNetwork, label(&other.Resource))
	}
	return networkdb.Conflict("VlanIdInUse", "The VLAN %d on physical network %s is in use by network %s.",
		network.VLAN, network.PhysicalNetwork, label(&other.Resource))
}

func (s *Store) largestMTU(network *networkdb.Network) int {
	if network.Type == networkdb.Geneve {
		return s.Settings.OverlayMTU()
	}
	return s.Settings.PhysicalMTU
}

func (s *Store) checkMTU(network *networkdb.Network) error {
	if most := s.largestMTU(network); network.MTU < minMTU || network.MTU > most {
		return networkdb.Invalid(
			"The mtu of a %s network must be from %d to %d, not %d.",
			network.Type,
			minMTU,
			most,
			network.MTU,
		)
	}
	return nil
}

func checkRoomForIPv6(network *networkdb.Network, subnets ...networkdb.Subnet) error {
	if network.MTU < minIPv6MTU &&
		slices.ContainsFunc(subnets, func(s networkdb.Subnet) bool { return s.Version() == 6 }) {
		return networkdb.Conflict(
			"NetworkMTUSubnetConflict",
			"IPv6 needs an mtu of at least %d, and network %s would have %d.",
			minIPv6MTU,
			label(&network.Resource),
			network.MTU,
		)
	}
	return nil
}

// CreateNetwork stores a new network. Without a type it is an overlay, and without an MTU it gets the largest.
func (s *Store) CreateNetwork(tx *gorm.DB, network *networkdb.Network) error {
	network.Type = cmp.Or(network.Type, networkdb.Geneve)
	network.MTU = cmp.Or(network.MTU, s.largestMTU(network))
	err := cmp.Or(s.RequireOVN("networks"), ValidateSegment(tx, network), s.checkMTU(network),
		quotas.AdmitNetworking(tx, network.ProjectID, quotas.Networks, 1))
	if err != nil {
		return err
	}
	return cmp.Or(tx.Create(network).Error, networkdb.Touch(tx, networkdb.KindNetwork, network.ID))
}

// CheckEditable refuses a change to a network that the settings define, or to its subnets.
func CheckEditable(network *networkdb.Network) error {
	if network.UnderOVN() {
		return nil
	}
	return networkdb.Invalid("Network %s is a flat bridge, which only the setting network.flat can change.", network.Name)
}

// UpdateNetwork stores a network that has been changed from was.
func (s *Store) UpdateNetwork(tx *gorm.DB, was, network *networkdb.Network) error {
	var refusals []error
	if was.Shared && !network.Shared {
		refusals = append(refusals, checkUnshare(tx, network))
	}
	if was.External && !network.External {
		refusals = append(refusals, refuseIfAny(
			portsOn(tx, network).Where("device_owner IN ?",
				[]string{networkdb.OwnerRouterGateway, networkdb.OwnerFloatingIP}),
			networkdb.Conflict(
				"ExternalNetworkInUse",
				"Network %s must stay external, since it has gateways or floating IPs.",
				label(&network.Resource),
			),
		))
	}
	if was.MTU != network.MTU {
		subnets, err := SubnetsOf(tx, network.ID)
		refusals = append(refusals, err, s.checkMTU(network), checkRoomForIPv6(network, subnets...))
	}
	if err := cmp.Or(refusals...); err != nil {
		return err
	}
	if err := networkdb.Save(tx, network, "disabled", "shared", "external", "port_security", "mtu"); err != nil {
		return err
	} else if was.MTU == network.MTU && was.Disabled == network.Disabled {
		return networkdb.Touch(tx, networkdb.KindNetwork, network.ID)
	}
	return spread(tx, network)
}

func checkUnshare(tx *gorm.DB, network *networkdb.Network) error {
	refusal := networkdb.Conflict(
		"InvalidSharedSetting",
		"Network %s must stay shared, since other projects are using it.",
		label(&network.Resource),
	)
	if network.DefaultRank > 0 {
		return stillInSettings(network)
	}
	return refuseIfAny(portsOn(tx, network).Where("project_id <> ? AND device_owner NOT IN ?", network.ProjectID,
		[]string{networkdb.OwnerRouterGateway, networkdb.OwnerFloatingIP}), refusal)
}

func stillInSettings(network *networkdb.Network) error {
	return networkdb.Conflict(
		"NetworkInUse",
		"Take network %s out of the setting network.flat first.",
		label(&network.Resource),
	)
}

func portsOn(read *gorm.DB, network *networkdb.Network) *gorm.DB {
	return read.Model(&networkdb.Port{}).Where("network_id = ?", network.ID)
}

func refuseIfAny(query *gorm.DB, refusal error) error {
	found, err := hasRow(query)
	if found {
		return refusal
	}
	return err
}

// DeleteNetwork deletes a network with its subnets and its floating addresses. None of those is associated, or the
// network would have a router's gateway.
func DeleteNetwork(tx *gorm.DB, network *networkdb.Network) error {
	if network.DefaultRank > 0 {
		return stillInSettings(network)
	}
	user, err := db.One[networkdb.Port](portsOn(tx, network).Where("device_owner <> ?", networkdb.OwnerFloatingIP), nil)
	if user.ID != "" {
		err = networkdb.Conflict("NetworkInUse", "There are one or more ports still in use on the network %s, such as %s.",
			label(&network.Resource), user.ID)
	}
	if err != nil {
		return err
	}
	for _, table := range []string{"floating_ips", "ports", "addresses", "subnets"} {
		if err := tx.Exec("DELETE FROM "+table+" WHERE network_id = ?", network.ID).Error; err != nil {
			return err
		}
	}
	return cmp.Or(tx.Delete(network).Error, networkdb.Touch(tx, networkdb.KindNetwork, network.ID))
}
