package host

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

// maxListedOutcome limits the width of an outcome in the list. `ferry operation show` prints all of it.
const maxListedOutcome = 100

func operationCommand() *cobra.Command {
	var resumeOptions client.ResumeOptions
	actionCommand := func(use, short, wanted string, change func(s *session.Session, id string) error) *cobra.Command {
		return session.WaitingCommand(use, short, func(s *session.Session) error {
			op, err := findOperation(s)
			if err == nil {
				err = change(s, op.ID)
			}
			if err != nil {
				return err
			}
			return watchOperation(s, op, wanted)
		})
	}
	resume := actionCommand("resume OPERATION", "Go on with one that is paused or has failed",
		"", func(s *session.Session, id string) error {
			return s.API.ResumeHostOperation(s.Ctx, id, resumeOptions)
		})
	resume.Flags().Var(session.TimeFlag{At: &resumeOptions.StopBy}, "stop-by", stopByUsage)
	resume.Flags().StringVar(&resumeOptions.Script, "script", "", "a corrected `SCRIPT`, for every host that is not done")
	resume.Flags().StringVar(&resumeOptions.Check, "check", "", "a corrected check `SCRIPT`")
	resume.Flags().StringVar(&resumeOptions.Life, "life", "", "another `CHECK` on which a move is confirmed")
	cmd := &cobra.Command{
		Use:     "operation",
		Short:   "Follow and steer drains, restores and maintenances",
		Example: "  ferry operation list\n  ferry operation watch 3f2a\n  ferry operation resume 3f2a --script patch --stop-by 05:00",
	}
	cmd.AddCommand(
		session.Command("list", "List them, newest first", listOperations),
		session.Command("show OPERATION", "Show how one stands", func(s *session.Session) error {
			op, err := findOperation(s)
			if err != nil {
				return err
			}
			return s.Print(op, operationTables(s, op, true)...)
		}),
		actionCommand("watch OPERATION", "Follow one until it stops", "",
			func(*session.Session, string) error { return nil }),
		actionCommand("pause OPERATION", "Let what is under way end, and start no more",
			"paused", func(s *session.Session, id string) error {
				return s.API.PauseHostOperation(s.Ctx, id)
			}),
		resume,
		actionCommand("cancel OPERATION", "Stop one for good, and turn back the moves that still can be",
			"cancelled", func(s *session.Session, id string) error {
				return s.API.CancelHostOperation(s.Ctx, id)
			}))
	return cmd
}

// findOperation finds the operation that the first argument names, by its id or a unique prefix of it.
func findOperation(s *session.Session) (client.HostOperation, error) {
	all, err := s.API.HostOperations(s.Ctx)
	if err != nil {
		return client.HostOperation{}, err
	}
	all = slices.DeleteFunc(all, func(op client.HostOperation) bool {
		return s.Args[0] == "" || !strings.HasPrefix(op.ID, s.Args[0])
	})
	if len(all) != 1 {
		return client.HostOperation{}, fmt.Errorf(
			"%d operations have an id that begins with %q; see `ferry operation list`",
			len(all),
			s.Args[0],
		)
	}
	return s.API.HostOperation(s.Ctx, all[0].ID)
}

func listOperations(s *session.Session) error {
	all, err := s.API.HostOperations(s.Ctx)
	if err != nil {
		return err
	}
	t := output.Table{{"ID", "KIND", "STATE", "BEGUN", "BY", "TARGET", "WHY"}}
	for _, op := range all {
		t.Add(op.ID[:8], op.Request.Kind, op.State, output.LocalTime(op.CreatedAt),
			op.User, op.Request.Target, runewidth.Truncate(op.Outcome, maxListedOutcome, "…"))
	}
	return s.Print(all, t)
}

// operationTables describes a host operation. It leaves out the failed moves that the outcome already
// mentions. withOutcome is false when the command's error will carry the outcome.
func operationTables(s *session.Session, op client.HostOperation, withOutcome bool) []output.Table {
	moves := slices.DeleteFunc(slices.Clone(op.Moves), func(m client.HostMove) bool {
		return m.Problem != "" && strings.Contains(op.Outcome, m.Name+" has not moved. "+m.Problem)
	})
	tables, summary := movesTables(s, moves, op.Request.Mode, false)
	if len(op.Scripts) > 0 {
		tables = append(tables, scriptRunsTable(op.Scripts))
	}
	byPhase, phases := map[string][]string{}, []string{}
	for _, task := range op.Hosts {
		byPhase[task.Phase] = append(byPhase[task.Phase], task.Host)
		if len(byPhase[task.Phase]) == 1 {
			phases = append(phases, task.Phase)
		}
	}
	for _, phase := range phases {
		inProgress := phase != "done" && phase != "waiting" && phase != "removed"
		summary.Add("Hosts "+map[bool]string{true: "at "}[inProgress]+phase, strings.Join(byPhase[phase], ", "))
	}
	for _, task := range op.Hosts {
		if task.Waiting != "" {
			summary.Add("Now", task.Host+": "+task.Waiting)
		}
	}
	for _, line := range op.LeftOut {
		summary.Add("Left out", line)
	}
	summary = append(summary, scriptFields(op.Request)...)
	summary.Add("Operation", op.Request.Kind+" "+op.ID)
	summary.Add("State", op.State)
	if withOutcome {
		heading := "Why"
		for line := range strings.Lines(op.Outcome) {
			summary.Add(heading, strings.TrimSpace(line))
			heading = ""
		}
	}
	return append(tables, summary)
}

// scriptRunsTable groups into one row the hosts on which the same script version ended with the same status.
func scriptRunsTable(runs []client.HostScript) output.Table {
	var kinds []client.HostScript
	hosts := map[client.HostScript][]string{}
	for _, run := range runs {
		kind := client.HostScript{Purpose: run.Purpose, Script: run.Script, SHA256: run.SHA256, Status: run.Status}
		if hosts[kind] == nil {
			kinds = append(kinds, kind)
		}
		if !slices.Contains(hosts[kind], run.Host) {
			hosts[kind] = append(hosts[kind], run.Host)
		}
	}
	t := output.Table{{"RAN", "AS", "SHA-256", "STATUS", "ON"}}
	for _, kind := range kinds {
		t.Add(kind.Script, kind.Purpose, fmt.Sprintf(shortDigest, kind.SHA256),
			kind.Status, natural.Abbreviate(hosts[kind]))
	}
	return t
}

// watchOperation follows a host operation until it stops. It fails unless the final state is done or wanted.
func watchOperation(s *session.Session, op client.HostOperation, wanted string) (err error) {
	if s.NoWait {
		return s.Print(op, output.Table{{op.ID}})
	}
	short, b := op.ID[:8], progress.NewBoard(s.Notes)
	op, err = s.API.WaitHostOperation(s.Ctx, op.ID, func(op client.HostOperation) { showOperation(b, op) })
	b.Clear()
	if err != nil {
		return fmt.Errorf("%w; the operation goes on, see `ferry operation watch %s`", err, short)
	}
	s.Note("")
	if err := s.Print(op, operationTables(s, op, op.State == wanted)...); err != nil {
		return err
	}
	var disabled []string
	for _, task := range op.Hosts {
		if task.Disabled {
			disabled = append(disabled, task.Host)
		}
	}
	if len(disabled) > 0 {
		s.Note("Left disabled: %s. `ferry host restore %s` enables it.", strings.Join(disabled, ", "), disabled[0])
	}
	switch op.State {
	case "done", wanted:
		return nil
	case "cancelled":
		return errors.New(strings.TrimSpace("the operation was cancelled\n" + op.Outcome))
	}
	return fmt.Errorf("%s\nTo go on: ferry operation resume %s", cmp.Or(op.Outcome, "the operation is paused"), short)
}
