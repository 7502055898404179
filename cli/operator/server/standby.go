package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func protectCommand() *cobra.Command {
	var options client.ProtectOptions
	var verify bool
	cmd := session.WaitingCommand("protect SERVER", "Keep a copy of a server's disks on another host, seconds behind",
		func(s *session.Session) error {
			if verify {
				return verifyStandby(s)
			}
			return protect(s, options)
		})
	cmd.Flags().StringVar(&options.Host, "host", "", "make the standby on this `HOST`")
	cmd.Flags().BoolVar(&verify, "verify", false, "compare every block of the standby, and fail if any differs")
	cmd.MarkFlagsMutuallyExclusive("host", "verify")
	return cmd
}

func protect(s *session.Session, options client.ProtectOptions) error {
	server, err := s.API.Server(s.Ctx, s.Args[0])
	if err == nil {
		_, err = s.API.Protect(s.Ctx, server.ID, options)
	}
	if err == nil && !s.NoWait {
		err = awaitStandby(s, server.ID)
	}
	if err != nil {
		return err
	}
	return showServer(s, server.ID)
}

// awaitStandby shows the copying as if it were an operation's step.
func awaitStandby(s *session.Session, serverID string) error {
	watch, done := progress.Watch(s.Notes)
	defer done()
	step := client.Step{Name: "copy_disks", StartedAt: time.Now()}
	_, err := s.API.WaitForStandby(s.Ctx, serverID, func(standby client.Standby) {
		step.Host, step.Waiting = standby.Host, standby.Problem
		step.BytesDone, step.BytesTotal = standby.BytesDone, standby.BytesTotal
		if standby.State == "whole" {
			step.FinishedAt, step.BytesDone, step.BytesTotal = new(time.Now()), 0, 0
		}
		watch(client.Operation{Steps: []client.Step{step}})
	})
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("stopped waiting; the copying goes on. See `ferry server show %s`", serverID)
	}
	return err
}

func verifyStandby(s *session.Session) error {
	id, err := act(s, func(id string) (client.Request, error) { return s.API.VerifyStandby(s.Ctx, id) })
	if err != nil {
		return err
	}
	return showServer(s, id)
}

// standbyOf returns nil for a server that is not protected, as all are under an API that has no standbys.
func standbyOf(s *session.Session, serverID string) (*client.Standby, error) {
	standby, err := s.API.Standby(s.Ctx, serverID)
	if refusal, refused := errors.AsType[*client.Error](err); refused && refusal.Status == http.StatusNotFound {
		return nil, nil
	} else if err != nil || standby.State == "unprotected" {
		return nil, err
	}
	return &standby, nil
}

func addStandbyFields(t *output.Table, standby *client.Standby) {
	state := standby.State
	if standby.Host != "" {
		state += ", on " + standby.Host
	}
	if standby.State == "copying" && standby.BytesTotal > 0 {
		state += fmt.Sprintf(" (%s of %s)", output.Size(standby.BytesDone), output.Size(standby.BytesTotal))
	}
	t.Field("Standby", state)
	if standby.Instant != nil {
		t.Field("Standby holds", output.LocalTime(*standby.Instant))
		t.Field("Standby lag", output.Seconds(standby.LagSeconds))
	}
	if standby.ResyncAt != nil {
		t.Field("Last read whole", output.LocalTime(*standby.ResyncAt)+": "+standby.Resync)
	}
	if v := standby.Verification; v != nil {
		outcome := "all equal"
		if v.BytesRepaired > 0 || len(v.BadSnapshots) > 0 {
			outcome = fmt.Sprintf("%s and %d of the snapshots differed", output.Size(v.BytesRepaired), len(v.BadSnapshots))
		}
		t.Field("Last verified",
			fmt.Sprintf("%s: %s compared, %s", output.LocalTime(v.Instant), output.Size(v.BytesCompared), outcome))
	}
	t.Field("Standby problem", standby.Problem)
}
