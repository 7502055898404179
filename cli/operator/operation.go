package operator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

// maxListedOutcome keeps a list short. `ferry operation show` has the whole of it.
const maxListedOutcome = 100

func operationCommand() *cobra.Command {
	var how client.ResumeOptions
	steering := func(use, short string, steer func(s *session, id string) error) *cobra.Command {
		return waiting(use, short, func(s *session) error {
			op, err := s.findOperation()
			if err == nil {
				err = steer(s, op.ID)
			}
			if err != nil {
				return err
			}
			return s.watchOperation(op)
		})
	}
	resume := steering("resume OPERATION", "Go on with one that is paused or has failed", func(s *session, id string) error {
		return s.api.ResumeHostOperation(s.ctx, id, how)
	})
	resume.Flags().Var(timeFlag{&how.StopBy}, "stop-by", stopByUsage)
	resume.Flags().StringVar(&how.Script, "script", "", "a corrected `SCRIPT`, for every host that is not done")
	resume.Flags().StringVar(&how.Check, "check", "", "a corrected check `SCRIPT`")
	resume.Flags().StringVar(&how.Life, "life", "", "another `SIGN` on which a move is confirmed")
	cmd := &cobra.Command{
		Use: "operation", Short: "Follow and steer drains, restores and maintenances",
		Example: "  ferry operation list\n  ferry operation watch 3f2a\n  ferry operation resume 3f2a --script patch --stop-by 05:00",
	}
	cmd.AddCommand(
		command("list", "List them, newest first", (*session).listOperations),
		command("show OPERATION", "Show how one stands", func(s *session) error {
			op, err := s.findOperation()
			if err != nil {
				return err
			}
			return s.print(op, s.operationTables(op, true)...)
		}),
		steering("watch OPERATION", "Follow one until it stops", func(*session, string) error { return nil }),
		steering("pause OPERATION", "Let what is under way end, and start no more", func(s *session, id string) error {
			s.wanted = "paused"
			return s.api.PauseHostOperation(s.ctx, id)
		}),
		resume,
		steering("cancel OPERATION", "Stop one for good, and turn back the moves that still can be", func(s *session, id string) error {
			s.wanted = "cancelled"
			return s.api.CancelHostOperation(s.ctx, id)
		}))
	return cmd
}

// findOperation takes the beginning of an id too.
func (s *session) findOperation() (client.HostOperation, error) {
	all, err := s.api.HostOperations(s.ctx)
	if err != nil {
		return client.HostOperation{}, err
	}
	all = slices.DeleteFunc(all, func(op client.HostOperation) bool { return s.args[0] == "" || !strings.HasPrefix(op.ID, s.args[0]) })
	if len(all) != 1 {
		return client.HostOperation{}, fmt.Errorf("%d operations have an id that begins with %q; see `ferry operation list`", len(all), s.args[0])
	}
	return s.api.HostOperation(s.ctx, all[0].ID)
}

func (s *session) listOperations() error {
	all, err := s.api.HostOperations(s.ctx)
	if err != nil {
		return err
	}
	t := table{{"ID", "KIND", "STATE", "BEGUN", "BY", "TARGET", "WHY"}}
	for _, op := range all {
		t.add(op.ID[:8], op.Request.Kind, op.State, localTime(op.CreatedAt), op.User, op.Request.Target, runewidth.Truncate(op.Outcome, maxListedOutcome, "…"))
	}
	return s.print(all, t)
}

// operationTables leaves out the servers of which the outcome tells, and the outcome too if an error is to carry it.
func (s *session) operationTables(op client.HostOperation, withOutcome bool) []table {
	tables, summary := s.movesTables(slices.DeleteFunc(slices.Clone(op.Moves), func(m client.HostMove) bool {
		return m.Problem != "" && strings.Contains(op.Outcome, m.Name+" has not moved. "+m.Problem)
	}), false)
	if len(op.Scripts) > 0 {
		tables = append(tables, runsTable(op.Scripts))
	}
	byPhase, phases := map[string][]string{}, []string{}
	for _, turn := range op.Hosts {
		if byPhase[turn.Phase] = append(byPhase[turn.Phase], turn.Host); len(byPhase[turn.Phase]) == 1 {
			phases = append(phases, turn.Phase)
		}
	}
	for _, phase := range phases {
		summary.add("Hosts "+map[bool]string{true: "at "}[phase != "done" && phase != "waiting" && phase != "removed"]+phase, strings.Join(byPhase[phase], ", "))
	}
	for _, turn := range op.Hosts {
		if turn.Waiting != "" {
			summary.add("Now", turn.Host+": "+turn.Waiting)
		}
	}
	for _, line := range op.LeftOut {
		summary.add("Left out", line)
	}
	summary = append(summary, scriptFields(op.Request)...)
	summary.add("Operation", op.Request.Kind+" "+op.ID)
	summary.add("State", op.State)
	if heading := "Why"; withOutcome {
		for line := range strings.Lines(op.Outcome) {
			summary.add(heading, strings.TrimSpace(line))
			heading = ""
		}
	}
	return append(tables, summary)
}

// runsTable has a row for all the hosts on which one text ended in one way.
func runsTable(runs []client.HostScript) table {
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
	t := table{{"RAN", "AS", "SHA-256", "STATUS", "ON"}}
	for _, kind := range kinds {
		t.add(kind.Script, kind.Purpose, fmt.Sprintf(shortDigest, kind.SHA256), kind.Status, natural.Fold(hosts[kind]))
	}
	return t
}

// watchOperation fails unless the operation ends as the command wanted.
func (s *session) watchOperation(op client.HostOperation) (err error) {
	if s.noWait {
		return s.print(op, table{{op.ID}})
	}
	short, b := op.ID[:8], newBoard(s.notes)
	op, err = s.api.WaitHostOperation(s.ctx, op.ID, b.show)
	if b.clear(); err != nil {
		return fmt.Errorf("%w; the operation goes on, see `ferry operation watch %s`", err, short)
	}
	s.note("")
	if err := s.print(op, s.operationTables(op, op.State == s.wanted)...); err != nil {
		return err
	}
	var out []string
	for _, turn := range op.Hosts {
		if turn.Disabled {
			out = append(out, turn.Host)
		}
	}
	if len(out) > 0 {
		s.note("Left disabled: %s. `ferry host restore %s` enables it.", strings.Join(out, ", "), out[0])
	}
	switch op.State {
	case "done", s.wanted:
		return nil
	case "cancelled":
		return errors.New(strings.TrimSpace("the operation was cancelled\n" + op.Outcome))
	}
	return fmt.Errorf("%s\nTo go on: ferry operation resume %s", cmp.Or(op.Outcome, "the operation is paused"), short)
}
