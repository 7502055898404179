package network

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

type floatingFlags struct{ address, network, to string }

func floatingCommand() *cobra.Command {
	var f floatingFlags
	add := session.Command("add SERVER", "Give a server a new floating address, or one that the project has",
		func(s *session.Session) error { return addFloating(s, f) })
	flags := add.Flags()
	flags.StringVar(&f.address, "address", "", "a floating `ADDRESS` of the project, which leaves its present server")
	flags.StringVar(&f.network, "network", "", "the external `NETWORK` for a new address, if there are several")
	flags.StringVar(&f.to, "to", "", "the server's fixed `ADDRESS`, if it has several")
	add.MarkFlagsMutuallyExclusive("address", "network")
	cmd := &cobra.Command{Use: "floating", Short: "Give servers addresses on an external network"}
	cmd.Example = "  ferry network floating add web1\n  ferry network floating add web2 --address 203.0.113.10"
	cmd.AddCommand(add, listCommand("list", "List floating addresses", listFloating),
		session.Command("remove ADDRESS", "Take a floating address from its server, and keep it", removeFloating),
		deletion[client.FloatingIP]{
			use: "delete ADDRESS...", short: "Give floating addresses back", kind: "floating address",
			collection: (*client.Client).FloatingIPs, id: func(f client.FloatingIP) string { return f.ID },
		}.command())
	return cmd
}

func floatingTable(s *session.Session, ports []client.Port, floating ...client.FloatingIP) output.Table {
	servers, users := serverNames(s), names{}
	for _, port := range ports {
		users[port.ID] = user(port, servers)
	}
	return table(s, []string{"ADDRESS", "STATUS", "FIXED ADDRESS", "SERVER"}, floating,
		func(f client.FloatingIP) (client.NetworkResource, []string) {
			return f.NetworkResource, []string{f.Address, f.Status, f.FixedAddress, users[f.PortID]}
		})
}

func listFloating(s *session.Session, f client.NetworkFilter) error {
	floating, floatingErr := s.API.FloatingIPs().List(s.Ctx, f)
	ports, err := s.API.Ports().List(s.Ctx, f)
	if err := cmp.Or(floatingErr, err); err != nil {
		return err
	}
	return s.Print(floating, floatingTable(s, ports, floating...))
}

// fixedAddress picks the IPv4 address that --to names, or else the server's only one.
func fixedAddress(server client.Server, ports []client.Port, to string) (portID, address string, err error) {
	var all, matches []string
	for _, port := range ports {
		for _, ip := range port.FixedIPs {
			if strings.Contains(ip.Address, ":") {
				continue
			}
			all = append(all, ip.Address)
			if to == "" || to == ip.Address {
				portID, matches = port.ID, append(matches, ip.Address)
			}
		}
	}
	switch {
	case len(all) == 0:
		return "", "", fmt.Errorf("server %s has no IPv4 address", server.Name)
	case len(matches) != 1:
		return "", "", fmt.Errorf("give --to with one of the server's IPv4 addresses: %s", strings.Join(all, ", "))
	}
	return portID, matches[0], nil
}

func externalNetwork(s *session.Session, nameOrID string) (client.Network, error) {
	if nameOrID != "" {
		return s.API.Network(s.Ctx, nameOrID)
	}
	networks, err := s.API.Networks().List(s.Ctx, client.NetworkFilter{})
	networks = slices.DeleteFunc(networks, func(n client.Network) bool { return !n.External })
	switch {
	case err != nil:
		return client.Network{}, err
	case len(networks) == 0:
		return client.Network{}, errors.New("the cloud has no external network, and so no floating addresses")
	case len(networks) > 1:
		return client.Network{}, fmt.Errorf("give --network with one of the external networks: %s",
			joined(networks, func(n client.Network) string { return cmp.Or(n.Name, n.ID) }))
	}
	return networks[0], nil
}

func addFloating(s *session.Session, f floatingFlags) error {
	server, err := s.API.Server(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	ports, err := s.API.Ports().List(s.Ctx, client.NetworkFilter{DeviceID: server.ID})
	if err != nil {
		return err
	}
	wanted := client.FloatingIP{NetworkResource: client.NetworkResource{ProjectID: server.ProjectID}}
	if wanted.PortID, wanted.FixedAddress, err = fixedAddress(server, ports, f.to); err != nil {
		return err
	}
	floating, err := f.obtain(s, wanted)
	if err != nil {
		return err
	}
	return s.Print(floating, floatingTable(s, ports, floating))
}

// obtain points the address that --address names at the wanted port, or else makes one for it.
func (f floatingFlags) obtain(s *session.Session, wanted client.FloatingIP) (client.FloatingIP, error) {
	if s.Flags.Changed("address") {
		existing, err := s.API.FloatingIPs().Find(s.Ctx, f.address)
		if err != nil {
			return existing, err
		}
		return s.API.AssociateFloatingIP(s.Ctx, existing.ID, wanted.PortID, wanted.FixedAddress)
	}
	network, err := externalNetwork(s, f.network)
	if err != nil {
		return wanted, err
	}
	wanted.NetworkID = network.ID
	return s.API.FloatingIPs().Create(s.Ctx, wanted)
}

func removeFloating(s *session.Session) error {
	floating, err := s.API.FloatingIPs().Find(s.Ctx, s.Args[0])
	if err != nil {
		return err
	} else if floating, err = s.API.AssociateFloatingIP(s.Ctx, floating.ID, "", ""); err != nil {
		return err
	}
	return s.Print(floating, floatingTable(s, nil, floating))
}
