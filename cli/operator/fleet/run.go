// Package fleet holds the commands that run things on hosts. Not for import by other programs.
package fleet

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

// maxLiveTargets is the largest number of hosts for which output is shown live by default. --live overrides
// it.
const maxLiveTargets = 20

// Commands returns `ferry run` and the commands for jobs, minions, keys, scripts, the pillar and events.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		runCommand(), jobCommand(), minionCommand(), keyCommand(), scriptCommand(), pillarCommand(), eventCommand(),
	}
}

// addFollowFlags adds the flags of a command that starts a job and follows it.
func addFollowFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("async", false, "print the job's id and return, as --no-wait does")
	cmd.Flags().Bool("live", false,
		fmt.Sprintf("show output as it comes (the default for up to %d hosts)", maxLiveTargets))
	return cmd
}

func runCommand() *cobra.Command {
	var request client.JobRequest
	var targetType func() string
	var dryRun bool
	cmd := addFollowFlags(session.WaitingCommand("run TARGET FUNCTION [ARG...]",
		"Run a function on hosts", func(s *session.Session) error {
			request.Target, request.TargetType = s.Args[0], targetType()
			request.Function, request.Args = s.Args[1], s.Args[2:]
			if dryRun {
				return listMinions(s, request.Target, request.TargetType, true)
			}
			dispatch, err := s.API.StartJob(s.Ctx, request)
			return followJob(s, dispatch, err)
		}))
	cmd.Long = `Run a function on the hosts that TARGET takes, which is a glob of names unless a flag says otherwise.
The exit status is 0 only if some host matched and all were ok. Put -- before arguments that start with a dash.

Functions:
  test.ping                            cmd.run 'COMMAND LINE'
  grains.items, grains.get KEY         script.run NAME[@VERSION] [ARG...]
  pillar.items, pillar.get KEY         service.status SERVICE, service.restart SERVICE
  status.uptime                        system.reboot`
	cmd.Example = `  ferry run '*' test.ping
  ferry run --timeout 30s 'web*' cmd.run 'uptime'
  ferry run -C 'zone@zone1 and not host3' --batch 10% --stop-on-failure script.run patch -- --security`
	targetType = session.TargetFlags(cmd)
	flags := cmd.Flags()
	flags.VarP(session.SecondsFlag{Seconds: &request.TimeoutSeconds}, "timeout",
		"t", "kill the job on a host after this long (default fleet.timeout, 1h)")
	flags.Var(session.SecondsFlag{Seconds: &request.DeadlineSeconds}, "deadline",
		"wait this long for a host that is offline (default fleet.deadline, 10s, or a longer --timeout)")
	flags.StringVarP(&request.Batch, "batch", "b", "", "run on this `COUNT` or percentage of the hosts at a time")
	flags.BoolVar(&request.StopOnFailure, "stop-on-failure", false,
		"start no further batch once a host has not succeeded")
	flags.BoolVar(&dryRun, "dry-run", false, "list the hosts and whether each can be reached, and run nothing")
	return session.WithLocal(cmd)
}

// followJob reports the hosts that a new job cannot reach yet, and then waits for the job to end, unless the
// user asked not to wait.
func followJob(s *session.Session, dispatch client.Dispatch, err error) error {
	if err != nil {
		return err
	}
	byStatus := map[string][]string{}
	for name, status := range dispatch.Minions {
		byStatus[status] = append(byStatus[status], name)
	}
	for _, status := range slices.Sorted(maps.Keys(byStatus)) {
		if status != "online" {
			s.Note("%s: %s; waiting up to %s", natural.Abbreviate(byStatus[status]),
				strings.ReplaceAll(status, "_", " "), output.Duration(dispatch.Job.DeadlineSeconds))
		}
	}
	if len(dispatch.Skipped) > 0 {
		s.Note("%s: left out, for want of a minion with an accepted key", natural.Abbreviate(dispatch.Skipped))
	}
	async, _ := s.Flags.GetBool("async")
	if async || s.NoWait {
		return s.Print(dispatch.Job, output.Table{{dispatch.Job.ID}})
	}
	return awaitJob(s, dispatch.Job.ID, len(dispatch.Minions))
}

func awaitJob(s *session.Session, id string, targets int) error {
	show := targets <= maxLiveTargets
	if s.Flags.Changed("live") {
		show, _ = s.Flags.GetBool("live")
	}
	live := newLiveOutput(s, targets == 1 && !s.JSON)
	report, err := s.API.WaitJob(s.Ctx, id, func(p client.JobProgress) {
		if show {
			live.add(p)
		}
	})
	if err != nil {
		return fmt.Errorf("%w\nThe job goes on: see `ferry job show %s`, or stop it with `ferry job cancel %[2]s`", err, id)
	}
	if err := printResults(s, live.finish(report.Results)); err != nil {
		return err
	}
	return jobError(report)
}

func jobError(report client.JobReport) error {
	counts := map[string]int{}
	for _, result := range report.Results {
		counts[result.Status]++
	}
	if counts["ok"] == len(report.Results) && len(report.Results) > 0 {
		return nil
	}
	return fmt.Errorf("job %s did not succeed everywhere: %s", report.Job.ID, formatCounts(counts))
}

func formatCounts(counts map[string]int) string {
	var parts []string
	for _, status := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[status], " ", status))
	}
	return strings.Join(parts, ", ")
}
