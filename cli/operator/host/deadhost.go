package host

import (
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/session"
)

func removeHostCommand() *cobra.Command {
	var force bool
	cmd := session.Command("remove HOST",
		"Forget a host that has no servers and will not return, and its minion's key", func(s *session.Session) error {
			if force {
				return s.API.ForceRemoveHost(s.Ctx, s.Args[0])
			}
			return s.API.RemoveHost(s.Ctx, s.Args[0])
		})
	cmd.Flags().BoolVar(&force, "force", false, "give up the local volumes and snapshots on it, and leave them in error")
	return cmd
}

func forceDownCommand() *cobra.Command {
	var undo bool
	cmd := session.Command("force-down HOST",
		"Assert that a silent host is powered off, so that moves stop waiting for it", func(s *session.Session) error {
			if err := s.API.ForceDown(s.Ctx, s.Args[0], !undo); err != nil {
				return err
			}
			return showHost(s)
		})
	cmd.Long = cmd.Short +
		".\nMake sure first: if a guest still runs there, a second copy of it may be started elsewhere."
	cmd.Flags().BoolVar(&undo, "undo", false, "let the host be used again")
	return cmd
}
