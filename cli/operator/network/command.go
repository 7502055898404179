// Package network holds `ferry network`. Not for import by other programs.
package network

import (
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/session"
)

// Command returns `ferry network`.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "network", Short: "Make networks, firewalls and floating addresses, and explain traffic"}
	cmd.Example = "  ferry network create web --cidr 10.0.1.0/24 --gateway public\n" +
		"  ferry network rule add default --port 443 --from 0.0.0.0/0\n  ferry network floating add web1\n" +
		"  ferry network explain web1 --from 198.51.100.7 --port 443"
	cmd.AddCommand(
		listCommand("list", "List the networks that the project may use", listNetworks),
		session.Command("show NETWORK", "Show a network, with its subnets and ports",
			func(s *session.Session) error { return showNetwork(s, s.Args[0]) }),
		createCommand(), deleteCommand(), subnetCommand(), portCommand(), groupCommand(), ruleCommand(), routerCommand(),
		floatingCommand(), explainCommand(), convertCommand())
	return cmd
}
