// Package project holds the commands for what projects have besides servers. Not for import by other programs.
package project

import "github.com/spf13/cobra"

// Commands returns `ferry image`, `ferry quota`, `ferry credential` and `ferry audit`.
func Commands() []*cobra.Command {
	return []*cobra.Command{imageCommand(), quotaCommand(), credentialCommand(), auditCommand()}
}
