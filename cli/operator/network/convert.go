package network

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func convertCommand() *cobra.Command {
	var to client.ProviderSegment
	cmd := session.Command("convert NETWORK", "Bring a flat network under OVN with its addresses (for administrators)",
		func(s *session.Session) error { return convert(s, to) })
	cmd.Long = cmd.Short + ".\n\nThe network becomes a provider network, and its servers are switched over one by one. " +
		"Those that cannot be switched now stay on the bridge, and are listed with the reason. Run it again for them."
	cmd.Example = "  ferry network convert lan --physical-network datacentre --vlan 120"
	session.RequiredFlag(cmd, &to.PhysicalNetwork, "physical-network", "its `NAME` in the hosts' ovn-bridge-mappings")
	cmd.Flags().IntVar(&to.VLAN, "vlan", 0, "the network's VLAN `ID` (default: its frames are not tagged)")
	return cmd
}

type leftPort struct {
	client.BridgedPort
	Reason string `json:"reason"`
}

func convert(s *session.Session, to client.ProviderSegment) error {
	conversion, err := s.API.ConvertNetwork(s.Ctx, s.Args[0], to)
	if err != nil {
		return err
	}
	result := struct {
		NetworkID string               `json:"network_id"`
		Switched  []client.BridgedPort `json:"switched"`
		Left      []leftPort           `json:"left"`
	}{conversion.NetworkID, []client.BridgedPort{}, []leftPort{}}
	table := output.Table{{"SERVER", "PORT", "OUTCOME"}}
	for _, port := range conversion.Bridged {
		if err := s.API.SwitchInterface(s.Ctx, port.ServerID, port.PortID); s.Ctx.Err() != nil {
			return s.Ctx.Err()
		} else if err != nil {
			result.Left = append(result.Left, leftPort{port, err.Error()})
			table.Add(port.ServerName, port.PortID, "left on the bridge: "+err.Error())
		} else {
			result.Switched = append(result.Switched, port)
			table.Add(port.ServerName, port.PortID, "switched")
		}
	}
	tables := []output.Table{{{fmt.Sprintf("Network %s is under OVN.", s.Args[0])}}}
	if len(conversion.Bridged) > 0 {
		tables = append(tables, table)
	}
	if err := s.Print(result, tables...); err != nil || len(result.Left) == 0 {
		return err
	}
	return fmt.Errorf("%d of %d ports are left on the bridge; run this again once they can be switched",
		len(result.Left), len(conversion.Bridged))
}
