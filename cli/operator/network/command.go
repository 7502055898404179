// Package network holds `ferry network`. Not for import by other programs.
package network

import "github.com/spf13/cobra"

// Command returns `ferry network`.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "network", Short: "Make networks, firewalls and floating addresses, and explain traffic"}
	cmd.Example = "  ferry network explain web --from 198.51.100.7 --port 443"
	cmd.AddCommand(explainCommand())
	return cmd
}
