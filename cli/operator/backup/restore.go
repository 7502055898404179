package backup

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/server"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

type restoreFlags struct {
	name, flavor, host, project string
	networks                    []string
	yes                         bool
}

func restoreCommand() *cobra.Command {
	var f restoreFlags
	cmd := session.WaitingCommand("restore BACKUP", "Restore a backup over its server, or to a new one",
		func(s *session.Session) error { return restore(s, f) })
	flags := cmd.Flags()
	flags.StringVar(&f.name, "name", "", "restore to a new server with this `NAME`; the options below need it")
	flags.StringVar(&f.flavor, "flavor", "", "its `FLAVOR` (default: the one that the server had)")
	flags.StringArrayVar(&f.networks, "network", nil,
		"give it a port on a `NETWORK`; repeat for more (default: those that the server had)")
	flags.StringVar(&f.host, "host", "", "its `HOST`, for administrators (default: the scheduler picks)")
	flags.StringVar(&f.project, "project", "", "its `PROJECT`, for administrators (default: the backup's)")
	flags.SortFlags = false
	yesFlag(cmd, &f.yes)
	return cmd
}

func restore(s *session.Session, f restoreFlags) error {
	if f.name == "" && slices.ContainsFunc([]string{"name", "flavor", "network", "host", "project"}, s.Flags.Changed) {
		return errors.New("a new server needs a --name that is not empty")
	}
	backup, err := s.API.Backup(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	options, err := f.resolve(s)
	if err == nil && f.name == "" && !f.yes {
		if backup.Volumes != nil && len(backup.Volumes.Held) > 0 {
			s.Note("These volumes are put back too, if the server still has them: %s.",
				output.Printable(strings.Join(backup.Volumes.Held, ", ")))
		}
		err = s.Confirm(fmt.Sprintf("Replace the disks of %s with those of %s? All that it wrote since is lost.",
			output.Printable(backup.ServerName), output.LocalTime(backup.CreatedAt)))
	}
	if err != nil {
		return err
	}
	request, err := s.API.RestoreBackup(s.Ctx, backup.ID, options)
	return server.AwaitAndShow(s, request, err)
}

// resolve turns the names in the flags into ids.
func (f restoreFlags) resolve(s *session.Session) (options client.RestoreOptions, err error) {
	options.Name, options.Host = f.name, f.host
	if f.flavor != "" {
		flavor, err := s.API.Flavor(s.Ctx, f.flavor)
		if err != nil {
			return options, err
		}
		options.FlavorID = flavor.ID
	}
	for _, name := range f.networks {
		network, err := s.API.Network(s.Ctx, name)
		if err != nil {
			return options, err
		}
		options.NetworkIDs = append(options.NetworkIDs, network.ID)
	}
	if f.project != "" {
		options.ProjectID, err = s.ProjectID(f.project)
	}
	return options, err
}
