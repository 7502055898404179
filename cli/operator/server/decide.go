package server

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud/vm"
)

const restartHelp = "after a live resize, restart a guest that does not take its size while it runs"

// The commands use Nova's own routes unless they have an option, so that they work with an older cloud too.

func confirmCommand() *cobra.Command {
	var options client.ConfirmOptions
	cmd := multiServerCommand("confirm", "Make moves final, and free the old hosts", func(s *session.Session) error {
		return decide(s, func(id string) (client.Request, error) {
			if options == (client.ConfirmOptions{}) {
				return s.API.Confirm(s.Ctx, id)
			}
			return s.API.ConfirmWith(s.Ctx, id, options)
		})
	})
	cmd.Flags().BoolVar(&options.Restart, "restart", false, restartHelp)
	return cmd
}

func revertCommand() *cobra.Command {
	var options client.RevertOptions
	cmd := multiServerCommand("revert", "Take moves back; what a guest has written since a cold move is dropped",
		func(s *session.Session) error {
			return decide(s, func(id string) (client.Request, error) {
				if !options.KeepWrites && !isBatch(s) {
					noteWhatIsDropped(s, id, options.RollBackVolumes)
				}
				if options == (client.RevertOptions{}) {
					return s.API.Revert(s.Ctx, id)
				}
				return s.API.RevertWith(s.Ctx, id, options)
			})
		})
	cmd.Flags().BoolVar(&options.Restart, "restart", false, restartHelp)
	cmd.Flags().BoolVar(&options.KeepWrites, "keep-writes", false,
		"after a cold move, take along what the guest has written since; a disk that has grown stays grown")
	cmd.Flags().BoolVar(&options.RollBackVolumes, "roll-back-volumes", false,
		"also give up what the guest has written to its local volumes, as when its host is dead")
	return cmd
}

// noteWhatIsDropped ignores an error, since the revert itself will then say what is wrong.
func noteWhatIsDropped(s *session.Session, id string, rollsBack bool) {
	plan, err := s.API.PlanRevert(s.Ctx, id)
	switch {
	case err != nil, plan.KeepsWrites:
	case plan.KeepsVolumes && !rollsBack:
		s.Note("This drops what the guest has written since the move, except to its volumes. " +
			"`--keep-writes` would keep all of it.")
	case plan.BytesWritten == nil:
		s.Note("This drops all that the guest has written since the move. `--keep-writes` would keep it.")
	case *plan.BytesWritten > 0:
		s.Note("This drops the %s that the guest has written since the move. `--keep-writes` would keep it.",
			output.Size(*plan.BytesWritten))
	}
}

// decide sends a confirm or a revert for each of the command's servers, and says what has become of their guests.
func decide(s *session.Session, send func(id string) (client.Request, error)) error {
	outcome := func(id string) (move client.Move, harm error) {
		// The decision stands even if its record cannot be read.
		move, _ = s.API.Move(s.Ctx, id)
		if move.Resize != nil && move.Resize.Problem != "" && !s.NoWait {
			harm = errors.New(move.Resize.Problem)
		}
		return move, harm
	}
	if isBatch(s) {
		return actOnEach(s, serverAction{send, func(id string) (string, error) {
			_, harm := outcome(id)
			status, err := serverStatus(s, id)
			return status, cmp.Or(harm, err)
		}})
	}
	id, err := act(s, send)
	if err != nil {
		return err
	}
	move, harm := outcome(id)
	if move.KeptWrites {
		s.Note("The guest's writes have come back with it, in %s. A disk that had grown stays grown, and counts as that.",
			output.Size(move.BytesReturned))
	} else if move.Resize != nil && move.Resize.Live && !s.NoWait {
		s.Note("%s", describeSize(*move.Resize))
	}
	return cmp.Or(showServer(s, id), harm)
}

// describeSize says what a live resize has left the guest with.
func describeSize(r client.ResizeOutcome) string {
	if r.VCPUs == 0 {
		return "The guest keeps running."
	}
	text := fmt.Sprintf("The guest has %s.", vm.Compute{VCPUs: r.VCPUs, RAMMiB: r.RAMMiB})
	switch {
	case r.Restarted:
		return text + " It was restarted for that."
	case r.Problem != "":
		return text
	case r.Online:
		return text + " Its agent reports them online."
	}
	return text + " With no guest agent, it has to bring them online itself."
}
