package host

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/server"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func evacuateCommand() *cobra.Command {
	var options client.HostEvacuationOptions
	var dryRun, yes bool
	cmd := session.WaitingCommand("evacuate HOST", "Fence a dead host, and restart its servers on others",
		func(s *session.Session) error { return evacuateHost(s, options, dryRun, yes) })
	cmd.Long = cmd.Short + ".\nEach server starts from shared storage, with nothing lost, or else from its standby.\n" +
		"A host that has no fence device must have been forced down."
	cmd.Example = "  ferry host evacuate host1 --dry-run\n  ferry host evacuate host1 --yes"
	flags := cmd.Flags()
	flags.BoolVar(&dryRun, "dry-run", false,
		"show where each server would start and what it would lose, and change nothing")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask first")
	flags.BoolVar(&options.AcceptLag, "accept-lag", false, "start standbys that are older than failover.max_lag")
	return cmd
}

func evacuateHost(s *session.Session, options client.HostEvacuationOptions, dryRun, yes bool) error {
	plan, err := s.API.PlanHostEvacuation(s.Ctx, s.Args[0], options)
	if err != nil {
		return err
	}
	var summary output.Table
	if plan.Fence {
		summary.Field("First", "the power of "+plan.Host+" is cut")
	}
	summary.Field("Servers", fmt.Sprintf("%d, of which %d would wait", len(plan.Servers), countWaiting(plan.Servers)))
	tables := append(failoverTables(plan.Servers), summary)
	if dryRun {
		err = s.Print(plan, tables...)
	}
	if plan.Refusal != "" {
		return errors.New(plan.Refusal)
	} else if dryRun {
		return err
	}
	s.Note("%s", output.JoinTables(s.Notes, tables))
	if !yes {
		if err := s.Confirm("Go ahead?"); err != nil {
			return err
		}
	}
	f, err := s.API.EvacuateHost(s.Ctx, plan.Host, options)
	if err != nil {
		return err
	}
	s.Note("Failover %s has begun. It goes on if you close this terminal.", f.ID)
	if s.NoWait {
		return printFailover(s, f)
	}
	board := progress.NewBoard(s.Notes)
	f, err = s.API.WaitForFailover(s.Ctx, f.ID, func(f client.Failover) { showFailoverProgress(board, f) })
	if err != nil {
		return err
	} else if err := printFailover(s, f); err != nil || f.State == "done" {
		return err
	}
	return errors.New(cmp.Or(f.Outcome, "some servers wait, and are tried again for as long as the host is off"))
}

func showFailoverProgress(board *progress.Board, f client.Failover) {
	board.Line(f.Host, f.Host+": "+f.State)
	for _, server := range f.Servers {
		line := "  " + server.Name + ": " + server.State
		if server.Destination != "" {
			line += ", on " + server.Destination
		}
		// A server that has not been tried yet has no problem.
		if server.State != "waiting" || server.Problem != "" {
			board.Line(server.ServerID, line)
		}
	}
}

func countWaiting(servers []client.FailoverServer) (count int) {
	for _, server := range servers {
		if server.State == "waiting" {
			count++
		}
	}
	return count
}

// failoverTables has a table of the servers that have a destination, and one of the others. An empty one is left out.
func failoverTables(servers []client.FailoverServer) []output.Table {
	going := output.Table{{"SERVER", "PRIORITY", "STATE", "FROM", "TO", "DATA"}}
	staying := output.Table{{"NOT STARTED", "PRIORITY", "STATE", "WHY"}}
	for _, row := range servers {
		data := "not known yet"
		if row.Recovery != nil {
			data = server.DescribeRecovery(*row.Recovery)
		} else if row.From == "shared_storage" || row.From == "ceph" {
			data = "nothing is lost"
		}
		if row.Destination == "" || row.Problem != "" {
			staying.Add(row.Name, fmt.Sprint(row.Priority), row.State, cmp.Or(row.Problem, "-"))
		} else {
			going.Add(row.Name, fmt.Sprint(row.Priority), row.State,
				strings.ReplaceAll(row.From, "_", " "), row.Destination, data)
		}
	}
	return slices.DeleteFunc([]output.Table{going, staying}, func(t output.Table) bool { return len(t) == 1 })
}
