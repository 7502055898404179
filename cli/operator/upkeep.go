package operator

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

// upkeepCommand makes one of drain, restore and maintain. All plan first, and move servers in the same way.
func upkeepCommand(use, short string, request *client.HostRequest, prepare func(*session) (ask bool)) *cobra.Command {
	var dryRun, yes bool
	cmd := waiting(use, short, func(s *session) error {
		request.Target = s.args[0]
		ask := prepare(s) && !yes
		return s.upkeep(ask, *request, dryRun)
	})
	flags := cmd.Flags()
	flags.BoolVar(&dryRun, "dry-run", false, "show the moves, their bytes and their off times, and change nothing")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask first, as a maintenance otherwise does")
	flags.IntVar(&request.Parallel, "parallel", 2, "how many servers leave a host at a time")
	flags.StringVar(&request.Life, "life", "disk", "the `SIGN` on which a move is confirmed: disk, agent, tcp:PORT or script:NAME")
	flags.Var(secondsFlag{&request.LifeTimeoutSeconds}, "life-timeout", "revert a move that shows no sign for this long (default 5m)")
	flags.BoolVar(&request.Partial, "partial", false, "go on although some servers cannot move")
	if request.Kind != "restore" {
		flags.BoolVar(&request.ConfirmPending, "confirm-pending", false, "confirm others' resizes that are in the way")
	}
	return cmd
}

func unasked(*session) bool { return false }

func drainCommand() *cobra.Command {
	cmd := upkeepCommand("drain HOST", "Disable a host and move all its servers away", &client.HostRequest{Kind: "drain"}, unasked)
	cmd.Example = "  ferry host drain host1 --dry-run\n  ferry host drain host1 --life tcp:22"
	return cmd
}

func restoreCommand() *cobra.Command {
	request := &client.HostRequest{Kind: "restore"}
	cmd := upkeepCommand("restore HOST", "Enable a host again", request, unasked)
	cmd.Example = "  ferry host restore host1 --return"
	cmd.Flags().BoolVar(&request.Return, "return", false, "bring back the servers that a drain sent away")
	return cmd
}

func maintainCommand() *cobra.Command {
	request := &client.HostRequest{Kind: "maintain"}
	var targetType func() string
	cmd := upkeepCommand("maintain TARGET", "Drain, patch, reboot and restore hosts, one after another", request, func(*session) bool {
		request.TargetType = targetType()
		return true
	})
	cmd.Example = "  ferry script add patch ./patch.sh\n  ferry host maintain '*' --script patch --reboot --dry-run\n" +
		"  ferry host maintain --zone zone1 --script patch --reboot --check healthy --stop-by 05:00 --yes"
	targetType = targetFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&request.Script, "script", "", "the catalogue `SCRIPT` to run on each host once it is empty")
	flags.BoolVar(&request.Reboot, "reboot", false, "then reboot the host, and wait for its minion and its agent")
	flags.StringVar(&request.Check, "check", "", "a `SCRIPT` that must succeed before the host is enabled again")
	flags.IntVar(&request.MaxUnavailable, "max-unavailable", 1, "how many hosts may be out at a time")
	flags.Var(timeFlag{&request.StopBy}, "stop-by", stopByUsage)
	return cmd
}

func (s *session) upkeep(ask bool, request client.HostRequest, dryRun bool) error {
	plan, err := s.api.PlanHostOperation(s.ctx, request)
	if err != nil {
		return err
	}
	if dryRun {
		err = s.print(plan, s.planTables(plan)...)
	} else if len(plan.Moves) > 0 || request.Kind == "maintain" {
		s.note("%s", joinTables(s.notes, s.planTables(plan)))
	}
	if plan.Refusal != "" {
		return errors.New("not every server can be moved, so none is; --partial goes on without those")
	} else if dryRun {
		return err
	} else if ask {
		if err := s.confirm("Go ahead?"); err != nil {
			return err
		}
	}
	op, err := s.api.StartHostOperation(s.ctx, plan.Request)
	if err != nil {
		return err
	}
	s.note("Operation %s has begun. It goes on if you close this terminal.", op.ID)
	return s.watchOperation(op)
}

func (s *session) planTables(plan client.HostPlan) []table {
	moves, summary := s.movesTables(plan.Moves, true)
	if len(plan.Hosts) > 1 {
		summary = append(table{{"Hosts, in order", strings.Join(plan.Hosts, ", ")}}, summary...)
	}
	for _, line := range plan.LeftOut {
		summary.add("Left out", line)
	}
	return append(moves, append(summary, scriptFields(plan.Request)...))
}

// shortDigest is how much of a SHA-256 tells two texts apart in a table.
const shortDigest = "%.12s"

func scriptFields(request client.HostRequest) (t table) {
	field := func(name, script, digest string) {
		if digest != "" {
			script += fmt.Sprintf(" (SHA-256 "+shortDigest+")", digest)
		}
		t.field(name, script)
	}
	field("Script", request.Script, request.ScriptSHA256)
	field("Check", request.Check, request.CheckSHA256)
	if request.LifeSHA256 != "" {
		field("Sign of life", request.Life, request.LifeSHA256)
	}
	return t
}

// movesTables lists the moves, then what is wrong with any, and sums them up.
func (s *session) movesTables(moves []client.HostMove, planned bool) (tables []table, summary table) {
	going, staying := table{{"SERVER", "FROM", "TO", "BYTES", "OFF TIME", "PROJECT"}}, table{{"NOT MOVED", "ON", "POWER", "PROJECT", "WHY"}}
	moving := table{{"UNDER WAY", "FROM", "TO", "PHASE", "PROJECT"}}
	var bytes int64
	restarts, about := 0, map[bool]string{true: "about "}[planned]
	for _, m := range moves {
		switch off := "stays off"; {
		case m.Problem != "":
			staying.add(m.Name, m.Source, m.Power, s.projectName(m.ProjectID), m.Problem)
		case m.Phase != "moved" && m.Phase != "planned":
			moving.add(m.Name, m.Source, m.Destination, strings.ReplaceAll(m.Phase, "_", " "), s.projectName(m.ProjectID))
		case m.Phase == "moved" || planned:
			if bytes += m.Bytes; m.Restarts {
				restarts, off = restarts+1, about+seconds(m.OffSeconds)
			}
			if m.Restarts && m.OffSeconds == 0 {
				off = "not known"
			}
			going.add(m.Name, m.Source, m.Destination, size(m.Bytes), off, s.projectName(m.ProjectID))
		}
	}
	summary.add("Moves", fmt.Sprintf("%d, with %s%s to send", len(going)-1, about, size(bytes)))
	if !planned {
		summary[0][1] = fmt.Sprintf("%d, which sent %s", len(going)-1, size(bytes))
	}
	summary.add("Guests restarted", fmt.Sprint(restarts))
	return slices.DeleteFunc([]table{going, moving, staying}, func(t table) bool { return len(t) == 1 }), summary
}

const stopByUsage = "start no host after this `TIME`: 05:00, \"2027-01-31 05:00\", or a duration such as 4h"

// timeFlag reads a time on this machine's clock.
type timeFlag struct{ at **time.Time }

func (timeFlag) String() string { return "" }

func (timeFlag) Type() string { return "TIME" }

func (f timeFlag) Set(text string) error {
	at, err := parseTime(text, time.Now())
	*f.at = &at
	return err
}

func parseTime(text string, now time.Time) (time.Time, error) {
	if d, err := time.ParseDuration(text); err == nil {
		return now.Add(d), nil
	}
	if clock, err := time.Parse("15:04", text); err == nil {
		at := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), 0, 0, now.Location())
		if at.Before(now) {
			at = at.AddDate(0, 0, 1)
		}
		return at, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04", "2006-01-02T15:04:05", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return at, nil
		}
	}
	return now, errors.New(`write it as 05:00, "2027-01-31 05:00", or a duration such as 4h`)
}
