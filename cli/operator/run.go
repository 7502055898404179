package operator

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/natural"
)

// maxLiveTargets is the most hosts whose output is shown as it comes, unless --live says otherwise.
const maxLiveTargets = 20

func fleetCommands() []*cobra.Command {
	return []*cobra.Command{runCommand(), jobCommand(), minionCommand(), keyCommand(), scriptCommand(), pillarCommand(), eventCommand()}
}

// targetFlags adds Salt's switches, and returns a function that tells which was given.
func targetFlags(cmd *cobra.Command) (targetType func() string) {
	var types []string
	for _, f := range []struct{ name, letter, reads string }{
		{"list", "L", "names with commas between"},
		{"regex", "E", "a regular expression for the start of a name"},
		{"grain", "G", "KEY:GLOB of a fact that the minion reports"},
		{"pillar", "I", "KEY:GLOB of the pillar"},
		{"label", "", "KEY:GLOB of a trusted label"},
		{"zone", "", "an availability zone"},
		{"aggregate", "", "a host aggregate"},
		{"compound", "C", "globs and L@, E@, G@, I@, label@, zone@, aggregate@ terms, with and, or, not"},
	} {
		cmd.Flags().BoolP(f.name, f.letter, false, "TARGET is "+f.reads)
		types = append(types, f.name)
	}
	cmd.MarkFlagsMutuallyExclusive(types...)
	return func() string {
		for _, name := range types {
			if given, _ := cmd.Flags().GetBool(name); given {
				return name
			}
		}
		return "glob"
	}
}

// secondsFlag reads a duration as the settings do, so that Salt's `-t 30` works too.
type secondsFlag struct{ seconds *float64 }

func (f secondsFlag) String() string { return "" }

func (f secondsFlag) Type() string { return "DURATION" }

func (f secondsFlag) Set(text string) error {
	var d config.Duration
	if err := d.UnmarshalText([]byte(text)); err != nil || d.Duration == 0 {
		return cmp.Or(err, fmt.Errorf("%q is no time at all", text))
	}
	*f.seconds = d.Seconds()
	return nil
}

// followFlags are those of a command that starts a job and follows it.
func followFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("async", false, "print the job's id and return, as --no-wait does")
	cmd.Flags().Bool("live", false, fmt.Sprintf("show output as it comes (the default for up to %d hosts)", maxLiveTargets))
	return cmd
}

func runCommand() *cobra.Command {
	var request client.JobRequest
	var targetType func() string
	var dryRun bool
	cmd := followFlags(waiting("run TARGET FUNCTION [ARG...]", "Run a function on hosts", func(s *session) error {
		request.Target, request.TargetType, request.Function, request.Args = s.args[0], targetType(), s.args[1], s.args[2:]
		if dryRun {
			return s.listMinions(request.Target, request.TargetType, true)
		}
		return s.follow(s.api.StartJob(s.ctx, request))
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
	targetType = targetFlags(cmd)
	flags := cmd.Flags()
	flags.VarP(secondsFlag{&request.TimeoutSeconds}, "timeout", "t", "kill the job on a host after this long (default fleet.timeout, 1h)")
	flags.Var(secondsFlag{&request.DeadlineSeconds}, "deadline", "wait this long for a host that is offline (default fleet.deadline, 10s, or a longer --timeout)")
	flags.StringVarP(&request.Batch, "batch", "b", "", "run on this `COUNT` or percentage of the hosts at a time")
	flags.BoolVar(&request.StopOnFailure, "stop-on-failure", false, "start no further batch once a host has not succeeded")
	flags.BoolVar(&dryRun, "dry-run", false, "list the hosts and whether each can be reached, and run nothing")
	return withLocal(cmd)
}

// follow sees a job that has just been started to its end.
func (s *session) follow(dispatch client.Dispatch, err error) error {
	if err != nil {
		return err
	}
	byStatus := map[string][]string{}
	for name, status := range dispatch.Minions {
		byStatus[status] = append(byStatus[status], name)
	}
	for _, status := range slices.Sorted(maps.Keys(byStatus)) {
		if status != "online" {
			s.note("%s: %s; waiting up to %s", natural.Fold(byStatus[status]), strings.ReplaceAll(status, "_", " "), span(dispatch.Job.DeadlineSeconds))
		}
	}
	if len(dispatch.Skipped) > 0 {
		s.note("%s: left out, for want of a minion with an accepted key", natural.Fold(dispatch.Skipped))
	}
	if async, _ := s.flags.GetBool("async"); async || s.noWait {
		return s.print(dispatch.Job, table{{dispatch.Job.ID}})
	}
	return s.awaitJob(dispatch.Job.ID, len(dispatch.Minions))
}

func (s *session) awaitJob(id string, targets int) error {
	show := targets <= maxLiveTargets
	if s.flags.Changed("live") {
		show, _ = s.flags.GetBool("live")
	}
	live := newLiveOutput(s, targets == 1 && !s.json)
	report, err := s.api.WaitJob(s.ctx, id, func(p client.JobProgress) {
		if show {
			live.add(p)
		}
	})
	if err != nil {
		return fmt.Errorf("%w\nThe job goes on: see `ferry job show %s`, or stop it with `ferry job cancel %[2]s`", err, id)
	}
	if err := s.printResults(live.finish(report.Results)); err != nil {
		return err
	}
	return verdict(report)
}

func verdict(report client.JobReport) error {
	counts := map[string]int{}
	for _, result := range report.Results {
		counts[result.Status]++
	}
	if counts["ok"] == len(report.Results) && len(report.Results) > 0 {
		return nil
	}
	return fmt.Errorf("job %s did not succeed everywhere: %s", report.Job.ID, tally(counts))
}

func tally(counts map[string]int) string {
	var parts []string
	for _, status := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[status], " ", status))
	}
	return strings.Join(parts, ", ")
}
