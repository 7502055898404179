package networks

import (
	"cmp"
	"slices"

	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

const (
	maxAddressPairs = 10
	// maxOptionBytes keeps a port's options, with its subnet's, within one DHCP reply.
	maxOptionBytes = 512
)

// checkFeatures refuses what a port could not have on its network, or could not have together.
func checkFeatures(network *networkdb.Network, port *networkdb.Port) error {
	switch {
	case !network.UnderOVN() || !port.UnderOVN():
		return checkOnBridge(network, port)
	case port.OfService() && (port.PortSecurity || len(port.Groups)+len(port.AddressPairs)+len(port.DHCPOptions) > 0):
		return networkdb.Invalid("A port of %s has no port security, security groups, address pairs or DHCP options.",
			port.DeviceOwner)
	case !port.PortSecurity && len(port.Groups) > 0:
		return networkdb.Refuse(fault.Invalid, "PortSecurityAndIPRequiredForSecurityGroups",
			"Port security must be enabled for a port to be in security groups.")
	case !port.PortSecurity && len(port.AddressPairs) > 0:
		return networkdb.Conflict("AddressPairAndPortSecurityRequired",
			"Port security must be enabled for a port to have allowed address pairs.")
	}
	return cmp.Or(checkPairs(port), checkOptions(port))
}

func checkOnBridge(network *networkdb.Network, port *networkdb.Port) error {
	switch {
	case len(port.Groups) > 0:
		return notOnBridge(network, "security groups")
	case port.PortSecurity:
		return notOnBridge(network, "port security")
	case len(port.AddressPairs) > 0:
		return notOnBridge(network, "allowed address pairs")
	case len(port.DHCPOptions) > 0:
		return notOnBridge(network, "DHCP options")
	case port.Disabled:
		return notOnBridge(network, "way to set a port's admin_state_up to false")
	case port.Host != "" && port.ServerID == "":
		return notOnBridge(network, "binding:host_id")
	}
	return nil
}

// checkPairs also gives the port's own MAC to each pair that names none.
func checkPairs(port *networkdb.Port) (err error) {
	if len(port.AddressPairs) > maxAddressPairs {
		return networkdb.Refuse(fault.Invalid, "AllowedAddressPairExhausted",
			"A port may have at most %d allowed address pairs.", maxAddressPairs)
	}
	for i := range port.AddressPairs {
		pair := &port.AddressPairs[i]
		pair.MAC, err = ParseMAC(cmp.Or(pair.MAC, port.MAC))
		same := func(other networkdb.AddressPair) bool { return other.Prefix == pair.Prefix && other.MAC == pair.MAC }
		switch {
		case err != nil:
			return err
		case pair.Prefix != pair.Prefix.Masked():
			return networkdb.Invalid("The allowed address pair %s has host bits set. Give the address %s, or the range %s.",
				pair.Prefix, pair.Prefix.Addr(), pair.Prefix.Masked())
		case pair.Prefix.Addr().IsMulticast():
			return networkdb.Invalid(
				"The allowed address pair %s is multicast, which is never a packet's source.",
				pair.Prefix,
			)
		case slices.ContainsFunc(port.AddressPairs[:i], same):
			return networkdb.Refuse(fault.Invalid, "DuplicateAddressPairInRequest",
				"The allowed address pair %s with %s is given twice.", pair.Prefix, pair.MAC)
		}
	}
	return nil
}

func checkOptions(port *networkdb.Port) error {
	type key struct {
		name      string
		ipVersion int
	}
	seen, bytes := map[key]bool{}, 0
	for _, option := range port.DHCPOptions {
		if err := option.Check(port.IPs); err != nil {
			return err
		} else if seen[key{option.Name, option.IPVersion}] {
			return networkdb.Invalid("The DHCP option %s is given twice.", option.Name)
		}
		seen[key{option.Name, option.IPVersion}], bytes = true, bytes+len(option.Value)
	}
	if bytes > maxOptionBytes {
		return networkdb.Invalid(
			"The values of a port's DHCP options may have %d bytes in all, not %d.",
			maxOptionBytes,
			bytes,
		)
	}
	return nil
}
