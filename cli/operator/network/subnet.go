package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// slaacBits is the one prefix length with which a guest can derive its IPv6 address.
const slaacBits = 64

type subnetFlags struct {
	dns    []string
	noDHCP bool
}

func (f *subnetFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.dns, "dns", nil, "a name server's `ADDRESS`; repeat for more")
	cmd.Flags().BoolVar(&f.noDHCP, "no-dhcp", false, "leave guests to get their addresses from the config drive alone")
}

// read describes a subnet for each range. Each gets the name servers of its own IP version.
func (f *subnetFlags) read(networkName string, ranges ...string) (subnets []client.Subnet, err error) {
	for _, text := range ranges {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("%.60q is not a range such as 10.0.1.0/24", text)
		}
		subnet := client.Subnet{CIDR: text, IPVersion: ipVersion(prefix.Addr()), DHCP: !f.noDHCP}
		subnet.Name = fmt.Sprint(networkName, "-v", subnet.IPVersion)
		if subnet.IPVersion == 6 && subnet.DHCP {
			subnet.AddressMode = map[bool]string{true: "slaac", false: "dhcpv6-stateful"}[prefix.Bits() == slaacBits]
			subnet.RAMode = subnet.AddressMode
		}
		subnets = append(subnets, subnet)
	}
	for _, text := range f.dns {
		address, err := netip.ParseAddr(text)
		if err != nil {
			return nil, fmt.Errorf("--dns is %.60q, but must be an address", text)
		}
		taken := false
		for i := range subnets {
			if subnets[i].IPVersion == ipVersion(address) {
				subnets[i].DNS, taken = append(subnets[i].DNS, text), true
			}
		}
		if !taken {
			return nil, fmt.Errorf("--dns %s needs an IPv%d subnet", text, ipVersion(address))
		}
	}
	return subnets, nil
}

func ipVersion(address netip.Addr) int {
	if address.Is4() {
		return 4
	}
	return 6
}

func subnetTable(s *session.Session, subnets ...client.Subnet) output.Table {
	return table(s, []string{"NAME", "RANGE", "GATEWAY", "DHCP", "DNS"}, subnets,
		func(n client.Subnet) (client.NetworkResource, []string) {
			return n.NetworkResource,
				[]string{n.Name, n.CIDR, n.Gateway, cmp.Or(n.AddressMode, yesNo(n.DHCP)), strings.Join(n.DNS, ", ")}
		})
}

func subnetCommand() *cobra.Command {
	var f subnetFlags
	var name, gateway string
	create := session.Command("create NETWORK RANGE", "Add a range to a network", func(s *session.Session) error {
		network, networkErr := s.API.Network(s.Ctx, s.Args[0])
		subnets, err := f.read(network.Name, s.Args[1])
		if err := errors.Join(networkErr, err); err != nil {
			return err
		}
		subnet := subnets[0]
		subnet.NetworkID, subnet.ProjectID = network.ID, network.ProjectID
		subnet.Name, subnet.Gateway = cmp.Or(name, subnet.Name), gateway
		if subnet, err = s.API.Subnets().Create(s.Ctx, subnet); err != nil {
			return err
		}
		return s.Print(subnet, subnetTable(s, subnet))
	})
	f.addTo(create)
	create.Flags().StringVar(&name, "name", "", "its `NAME` (default: the network's, with -v4 or -v6)")
	create.Flags().StringVar(&gateway, "gateway-address", "", "its router's `ADDRESS` (default: the range's first)")
	cmd := &cobra.Command{Use: "subnet", Short: "Add and remove a network's ranges of addresses"}
	cmd.Example = "  ferry network subnet create web fd00:1::/64"
	cmd.AddCommand(create, listCommand("list", "List the subnets of the networks that the project may use", listSubnets),
		deletion[client.Subnet]{
			use: "delete SUBNET...", short: "Delete subnets, given by name, range or id", kind: "subnet",
			collection: (*client.Client).Subnets, id: func(s client.Subnet) string { return s.ID },
		}.command())
	return cmd
}

func listSubnets(s *session.Session, f client.NetworkFilter) error {
	networks, networksErr := usableNetworks(s, f)
	subnets, err := s.API.Subnets().List(s.Ctx, client.NetworkFilter{})
	if err := cmp.Or(networksErr, err); err != nil {
		return err
	}
	usable := map[string]bool{}
	for _, n := range networks {
		usable[n.ID] = true
	}
	subnets = slices.DeleteFunc(subnets, func(n client.Subnet) bool { return !usable[n.NetworkID] })
	return s.Print(subnets, subnetTable(s, subnets...))
}
