// Package operator holds the commands that work on a cloud through its API. Not for import by other programs.
package operator

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/backup"
	"github.com/ferry/ferry/cli/operator/fleet"
	"github.com/ferry/ferry/cli/operator/host"
	"github.com/ferry/ferry/cli/operator/network"
	"github.com/ferry/ferry/cli/operator/project"
	"github.com/ferry/ferry/cli/operator/server"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/cli/operator/volume"
)

// Commands returns `ferry server`, `ferry host` and the other commands that use the API.
func Commands() []*cobra.Command {
	commands := slices.Concat(fleet.Commands(), server.Commands(), host.Commands(), project.Commands())
	commands = append(commands, backup.Command(), volume.Command(), network.Command())
	for _, cmd := range commands {
		cmd.PersistentFlags().String("os-cloud", "", "the `CLOUD` of clouds.yaml to use, in place of the OS_* variables")
		cmd.PersistentFlags().StringP("format", "f", "table", "table or json")
		session.AddCompletion(cmd)
	}
	return commands
}
