package host

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// hostOperationCommand builds the drain, restore or maintain command. All three make a plan first, and share
// the flags for moving servers.
func hostOperationCommand(
	use, short string, request *client.HostRequest, prepare func(*session.Session) (ask bool),
) *cobra.Command {
	var dryRun, yes bool
	cmd := session.WaitingCommand(use, short, func(s *session.Session) error {
		request.Target = s.Args[0]
		ask := prepare(s) && !yes
		return runHostOperation(s, ask, *request, dryRun)
	})
	flags := cmd.Flags()
	flags.BoolVar(&dryRun, "dry-run", false, "show the moves, their bytes and their off times, and change nothing")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask first, as a maintenance otherwise does")
	flags.StringVar(&request.Mode, "mode", "auto",
		"the `MODE` in which running servers move: live, cold, or auto for live where it can be")
	flags.IntVar(&request.Parallel, "parallel", 2, "how many servers leave a host at a time")
	flags.StringVar(&request.Life, "life", "disk",
		"the `CHECK` on which a cold move is confirmed: disk, agent, tcp:PORT or script:NAME")
	flags.Var(session.SecondsFlag{Seconds: &request.LifeTimeoutSeconds},
		"life-timeout", "revert a move that shows no sign for this long (default 5m)")
	flags.BoolVar(&request.Partial, "partial", false, "go on although some servers cannot move")
	if request.Kind != "restore" {
		flags.BoolVar(&request.ConfirmPending, "confirm-pending", false, "confirm others' resizes that are in the way")
	}
	return cmd
}

func neverAsk(*session.Session) bool { return false }

func drainCommand() *cobra.Command {
	cmd := hostOperationCommand("drain HOST", "Disable a host and move all its servers away",
		&client.HostRequest{Kind: "drain"}, neverAsk)
	cmd.Example = "  ferry host drain host1 --dry-run\n  ferry host drain host1 --life tcp:22"
	return cmd
}

func restoreCommand() *cobra.Command {
	request := &client.HostRequest{Kind: "restore"}
	cmd := hostOperationCommand("restore HOST", "Enable a host again", request, neverAsk)
	cmd.Example = "  ferry host restore host1 --return"
	cmd.Flags().BoolVar(&request.Return, "return", false, "bring back the servers that a drain sent away")
	return cmd
}

func maintainCommand() *cobra.Command {
	request := &client.HostRequest{Kind: "maintain"}
	var targetType func() string
	cmd := hostOperationCommand("maintain TARGET",
		"Drain, patch, reboot and restore hosts, one after another", request, func(*session.Session) bool {
			request.TargetType = targetType()
			return true
		})
	cmd.Example = "  ferry script add patch ./patch.sh\n  ferry host maintain '*' --script patch --reboot --dry-run\n" +
		"  ferry host maintain --zone zone1 --script patch --reboot --check healthy --stop-by 05:00 --yes"
	targetType = session.TargetFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&request.Script, "script", "", "the catalogue `SCRIPT` to run on each host once it is empty")
	flags.BoolVar(&request.Reboot, "reboot", false, "then reboot the host, and wait for its minion and its agent")
	flags.StringVar(&request.Check, "check", "", "a `SCRIPT` that must succeed before the host is enabled again")
	flags.IntVar(&request.MaxUnavailable, "max-unavailable", 1, "how many hosts may be out at a time")
	flags.Var(session.TimeFlag{At: &request.StopBy}, "stop-by", stopByUsage)
	return cmd
}

func runHostOperation(s *session.Session, ask bool, request client.HostRequest, dryRun bool) error {
	plan, err := s.API.PlanHostOperation(s.Ctx, request)
	if err != nil {
		return err
	}
	if dryRun {
		err = s.Print(plan, planTables(s, plan)...)
	} else if len(plan.Moves) > 0 || request.Kind == "maintain" {
		s.Note("%s", output.JoinTables(s.Notes, planTables(s, plan)))
	}
	if plan.Refusal != "" {
		return errors.New("not every server can be moved, so none is; --partial goes on without those")
	} else if dryRun {
		return err
	} else if ask {
		if err := s.Confirm("Go ahead?"); err != nil {
			return err
		}
	}
	op, err := s.API.StartHostOperation(s.Ctx, plan.Request)
	if err != nil {
		return err
	}
	s.Note("Operation %s has begun. It goes on if you close this terminal.", op.ID)
	return watchOperation(s, op, "")
}

func planTables(s *session.Session, plan client.HostPlan) []output.Table {
	moves, summary := movesTables(s, plan.Moves, plan.Request.Mode, true)
	if len(plan.Hosts) > 1 {
		summary = append(output.Table{{"Hosts, in order", strings.Join(plan.Hosts, ", ")}}, summary...)
	}
	for _, line := range plan.LeftOut {
		summary.Add("Left out", line)
	}
	return append(moves, append(summary, scriptFields(plan.Request)...))
}

// shortDigest formats the start of a SHA-256, which is enough to tell two scripts apart in a table.
const shortDigest = "%.12s"

func scriptFields(request client.HostRequest) (t output.Table) {
	field := func(name, script, digest string) {
		if digest != "" {
			script += fmt.Sprintf(" (SHA-256 "+shortDigest+")", digest)
		}
		t.Field(name, script)
	}
	field("Script", request.Script, request.ScriptSHA256)
	field("Check", request.Check, request.CheckSHA256)
	if request.LifeSHA256 != "" {
		field("Sign of life", request.Life, request.LifeSHA256)
	}
	return t
}

// movesTables returns a table each for the moves that are planned or done, those that restart their guest,
// those under way and those that have a problem, and a summary. Empty tables are left out.
func movesTables(
	s *session.Session, moves []client.HostMove, mode string, planned bool,
) (tables []output.Table, summary output.Table) {
	moved := output.Table{{"SERVER", "FROM", "TO", "BYTES", "OFF TIME", "PROJECT"}}
	notMoved := output.Table{{"NOT MOVED", "ON", "POWER", "PROJECT", "WHY"}}
	moving := output.Table{{"UNDER WAY", "FROM", "TO", "PHASE", "PROJECT"}}
	restarted := output.Table{{"RESTARTS", "WHY"}}
	volumes := output.Table{{"VOLUME", "FROM", "TO", "BYTES", "PROJECT"}}
	var bytes int64
	restarts, about := 0, map[bool]string{true: "about "}[planned]
	for _, m := range moves {
		off := "stays off"
		switch {
		case m.Problem != "":
			notMoved.Add(m.Name, m.Source, m.Power, s.ProjectName(m.ProjectID), m.Problem)
		case m.Phase != "moved" && m.Phase != "planned":
			moving.Add(m.Name, m.Source, m.Destination, strings.ReplaceAll(m.Phase, "_", " "), s.ProjectName(m.ProjectID))
		case m.Kind != "" && (m.Phase == "moved" || planned):
			volumes.Add(m.Name, m.Source, m.Destination, map[bool]string{true: "at most "}[planned]+output.Size(m.Bytes),
				s.ProjectName(m.ProjectID))
		case m.Phase == "moved" || planned:
			bytes += m.Bytes
			if m.Restarts {
				restarts, off = restarts+1, about+output.Seconds(m.OffSeconds)
			}
			if m.Restarts && m.OffSeconds == 0 {
				off = "not known"
			}
			if m.Live {
				off = describePause(m, about)
			} else if m.RestartReason != "" && mode != "cold" {
				restarted.Add(m.Name, m.RestartReason)
			}
			moved.Add(m.Name, m.Source, m.Destination, output.Size(m.Bytes), off, s.ProjectName(m.ProjectID))
		}
	}
	summary.Add("Moves", fmt.Sprintf("%d, with %s%s to send", len(moved)-1, about, output.Size(bytes)))
	if !planned {
		summary[0][1] = fmt.Sprintf("%d, which sent %s", len(moved)-1, output.Size(bytes))
	}
	summary.Add("Guests restarted", fmt.Sprint(restarts))
	if len(volumes) > 1 {
		summary.Add("Volumes and snapshots", fmt.Sprint(len(volumes)-1))
	}
	onlyHeader := func(t output.Table) bool { return len(t) == 1 }
	return slices.DeleteFunc([]output.Table{moved, volumes, restarted, moving, notMoved}, onlyHeader), summary
}

func describePause(m client.HostMove, about string) string {
	if m.PauseSeconds == 0 {
		return "live"
	}
	return "live, paused " + about + output.Pause(m.PauseSeconds)
}

const stopByUsage = "start no host after this `TIME`: 05:00, \"2027-01-31 05:00\", or a duration such as 4h"
