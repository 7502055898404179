package operator

import (
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

func jobCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "job", Short: "Show, cancel and retry what has been run on hosts"}
	cmd.Example = "  ferry job list\n  ferry job show 3f2a\n  ferry job retry 3f2a"
	var limit int
	var marker string
	list := command("list", "List jobs, newest first", func(s *session) error { return s.listJobs(marker, limit) })
	list.Flags().IntVar(&limit, "limit", 50, "list at most this `COUNT`, up to 1000")
	list.Flags().StringVar(&marker, "marker", "", "list those older than this `JOB`")
	wait := command("wait JOB", "Follow a job to its end, as `ferry run` does", func(s *session) error {
		report, err := s.api.Job(s.ctx, s.args[0])
		if err != nil {
			return err
		}
		return s.awaitJob(report.Job.ID, len(report.Results))
	})
	cmd.AddCommand(list, wait,
		command("show JOB", "Show a job and its results so far; the start of its id will do", func(s *session) error {
			return s.showJob(s.api.Job(s.ctx, s.args[0]))
		}),
		waiting("cancel JOB", "Stop a job, and kill its processes where it runs", (*session).cancelJob),
		followFlags(waiting("retry JOB", "Run a job again on the hosts where it did not succeed", func(s *session) error {
			return s.follow(s.api.RetryJob(s.ctx, s.args[0]))
		})))
	return withLocal(cmd)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func callLine(job client.Job) string {
	words := []string{job.Function}
	for i, arg := range job.Args {
		if len(job.ArgsBase64) > 0 {
			arg = string(job.ArgsBase64[i])
		}
		if !plainWord.MatchString(arg) {
			arg = strconv.Quote(arg)
		}
		words = append(words, arg)
	}
	return strings.Join(words, " ")
}

func shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}

func (s *session) listJobs(marker string, limit int) error {
	jobs, err := s.api.Jobs(s.ctx, marker, limit)
	if err != nil {
		return err
	}
	t := table{{"ID", "STARTED", "USER", "TARGET", "CALL", "RESULTS"}}
	for _, job := range jobs {
		t.add(job.ID, localTime(job.CreatedAt), job.User, shorten(job.Target, 30), shorten(callLine(job), 50), tally(job.Counts))
	}
	return s.print(jobs, t)
}

func (s *session) showJob(report client.JobReport, err error) error {
	if err != nil {
		return err
	}
	job := report.Job
	var t table
	t.field("ID", job.ID)
	t.field("User", job.User)
	t.field("Target", job.Target+" ("+job.TargetType+")")
	t.field("Call", callLine(job))
	if job.ScriptVersion > 0 {
		t.field("Script version", fmt.Sprint(job.ScriptVersion))
	}
	t.field("Timeout", span(job.TimeoutSeconds))
	t.field("Batch", job.Batch)
	t.field("Retry of", job.RetryOf)
	t.field("Started", localTime(job.CreatedAt))
	if job.FinishedAt != nil {
		t.field("Ended", localTime(*job.FinishedAt))
	}
	err = s.print(struct {
		client.Job
		Results map[string]resultView `json:"results"`
	}{job, viewResults(report.Results)}, t)
	if err == nil && !s.json {
		_, err = io.WriteString(s.out, "\n"+merge(report.Results))
	}
	return err
}

func (s *session) cancelJob() error {
	if err := s.api.CancelJob(s.ctx, s.args[0]); err != nil {
		return err
	}
	if s.noWait {
		return s.showJob(s.api.Job(s.ctx, s.args[0]))
	}
	return s.showJob(s.api.WaitJob(s.ctx, s.args[0], nil))
}

var errEnough = errors.New("enough events have been shown")

func eventCommand() *cobra.Command {
	var after int64
	var count int
	watch := command("watch [TAG]", "Follow the events, or those whose tags start as the glob TAG does", func(s *session) error {
		pattern := strings.Trim(strings.Join(s.args, ""), "/")
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("%q is not a glob: %w", pattern, err)
		}
		err := s.api.WatchFleet(s.ctx, after, func(e client.FleetEvent) error {
			if !tagMatches(pattern, e.Tag) {
				return nil
			}
			if err := s.printLine(e, localTime(e.At), e.Tag, e.User, e.Detail); err != nil {
				return err
			}
			if count--; count == 0 {
				return errEnough
			}
			return nil
		})
		if errors.Is(err, errEnough) || s.ctx.Err() != nil {
			return nil
		}
		return err
	})
	watch.Example = "  ferry event watch\n  ferry event watch 'job/*/ret'\n  ferry event watch key --after 0"
	watch.Flags().Int64Var(&after, "after", -1, "start after the event with this `ID`; 0 is the oldest that is kept, and -1 the latest")
	watch.Flags().IntVar(&count, "count", 0, "stop after this `NUMBER` of events")
	cmd := &cobra.Command{Use: "event", Short: "Follow what happens to jobs, minions, keys and scripts"}
	cmd.Example = "  ferry event watch 'job/*'"
	cmd.AddCommand(watch)
	return cmd
}

func tagMatches(pattern, tag string) bool {
	parts := strings.Split(tag, "/")
	matched, _ := path.Match(pattern, strings.Join(parts[:min(len(parts), strings.Count(pattern, "/")+1)], "/"))
	return matched || pattern == ""
}

// printLine writes one item of a stream on one line.
func (s *session) printLine(item any, cells ...string) error {
	if s.json {
		return writeJSON(s.out, item, "")
	}
	_, err := io.WriteString(s.out, table{slices.DeleteFunc(cells, func(cell string) bool { return cell == "" })}.String())
	return err
}
