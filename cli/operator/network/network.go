package network

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func kind(n client.Network) string {
	var words []string
	if n.Shared {
		words = append(words, "shared")
	}
	if n.External {
		words = append(words, "external")
	}
	return cmp.Or(strings.Join(words, ", "), "private")
}

// usableNetworks leaves out other projects' private networks, unless the filter names no project.
func usableNetworks(s *session.Session, f client.NetworkFilter) ([]client.Network, error) {
	networks, err := s.API.Networks().List(s.Ctx, client.NetworkFilter{})
	return slices.DeleteFunc(networks, func(n client.Network) bool {
		return f.ProjectID != "" && n.ProjectID != f.ProjectID && !n.Shared && !n.External
	}), err
}

func listNetworks(s *session.Session, f client.NetworkFilter) error {
	networks, networksErr := usableNetworks(s, f)
	subnets, err := s.API.Subnets().List(s.Ctx, client.NetworkFilter{})
	if err := cmp.Or(networksErr, err); err != nil {
		return err
	}
	ranges := map[string][]string{}
	for _, subnet := range subnets {
		ranges[subnet.NetworkID] = append(ranges[subnet.NetworkID], subnet.CIDR)
	}
	return s.Print(networks, table(s, []string{"NAME", "KIND", "SUBNETS"}, networks,
		func(n client.Network) (client.NetworkResource, []string) {
			return client.NetworkResource{ID: n.ID, ProjectID: n.ProjectID},
				[]string{n.Name, kind(n), strings.Join(ranges[n.ID], ", ")}
		}))
}

func showNetwork(s *session.Session, nameOrID string) error {
	n, err := s.API.Network(s.Ctx, nameOrID)
	if err != nil {
		return err
	}
	subnets, subnetsErr := s.API.Subnets().List(s.Ctx, client.NetworkFilter{NetworkID: n.ID})
	ports, err := s.API.Ports().List(s.Ctx, client.NetworkFilter{NetworkID: n.ID})
	if err := cmp.Or(subnetsErr, err); err != nil {
		return err
	}
	var t output.Table
	t.Field("id", n.ID)
	t.Field("name", n.Name)
	t.Field("description", n.Description)
	t.Field("status", n.Status)
	t.Field("kind", kind(n))
	t.Field("type", n.Type)
	t.Field("physical network", n.PhysicalNetwork)
	if n.VLAN != 0 {
		t.Field("vlan", fmt.Sprint(n.VLAN))
	}
	if n.MTU != 0 {
		t.Field("mtu", fmt.Sprint(n.MTU))
	}
	tables := []output.Table{t}
	if len(subnets) > 0 {
		tables = append(tables, subnetTable(s, subnets...))
		tables[1][0][0] = "SUBNET"
	}
	if len(ports) > 0 {
		tables = append(tables, portTable(s, ports...))
		tables[len(tables)-1][0][0] = "PORT"
	}
	return s.Print(struct {
		client.Network
		Subnets []client.Subnet `json:"subnets"`
		Ports   []client.Port   `json:"ports"`
	}{n, subnets, ports}, tables...)
}

func deleteCommand() *cobra.Command {
	return deletion[client.Network]{
		use: "delete NETWORK...", short: "Delete networks that no server or router uses, with their subnets",
		kind: "network", collection: (*client.Client).Networks, id: func(n client.Network) string { return n.ID },
	}.command()
}
