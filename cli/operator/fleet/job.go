package fleet

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func jobCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "job", Short: "Show, cancel and retry what has been run on hosts"}
	cmd.Example = "  ferry job list\n  ferry job show 3f2a\n  ferry job retry 3f2a"
	var limit int
	var marker string
	list := session.Command("list", "List jobs, newest first", func(s *session.Session) error {
		return listJobs(s, marker, limit)
	})
	list.Flags().IntVar(&limit, "limit", 50, "list at most this `COUNT`, up to 1000")
	list.Flags().StringVar(&marker, "marker", "", "list those older than this `JOB`")
	wait := session.Command("wait JOB", "Follow a job to its end, as `ferry run` does", func(s *session.Session) error {
		report, err := s.API.Job(s.Ctx, s.Args[0])
		if err != nil {
			return err
		}
		return awaitJob(s, report.Job.ID, len(report.Results))
	})
	cmd.AddCommand(list, wait,
		session.Command("show JOB", "Show a job and its results so far; the start of its id will do",
			func(s *session.Session) error {
				report, err := s.API.Job(s.Ctx, s.Args[0])
				return showJob(s, report, err)
			}),
		session.WaitingCommand("cancel JOB", "Stop a job, and kill its processes where it runs", cancelJob),
		addFollowFlags(session.WaitingCommand("retry JOB",
			"Run a job again on the hosts where it did not succeed", func(s *session.Session) error {
				dispatch, err := s.API.RetryJob(s.Ctx, s.Args[0])
				return followJob(s, dispatch, err)
			})))
	return session.WithLocal(cmd)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func formatCall(job client.Job) string {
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

func listJobs(s *session.Session, marker string, limit int) error {
	jobs, err := s.API.Jobs(s.Ctx, marker, limit)
	if err != nil {
		return err
	}
	t := output.Table{{"ID", "STARTED", "USER", "TARGET", "CALL", "RESULTS"}}
	for _, job := range jobs {
		t.Add(job.ID, output.LocalTime(job.CreatedAt), job.User,
			output.Shorten(job.Target, 30), output.Shorten(formatCall(job), 50), formatCounts(job.Counts))
	}
	return s.Print(jobs, t)
}

func showJob(s *session.Session, report client.JobReport, err error) error {
	if err != nil {
		return err
	}
	job := report.Job
	var t output.Table
	t.Field("ID", job.ID)
	t.Field("User", job.User)
	t.Field("Target", job.Target+" ("+job.TargetType+")")
	t.Field("Call", formatCall(job))
	if job.ScriptVersion > 0 {
		t.Field("Script version", fmt.Sprint(job.ScriptVersion))
	}
	t.Field("Timeout", output.Duration(job.TimeoutSeconds))
	t.Field("Batch", job.Batch)
	t.Field("Retry of", job.RetryOf)
	t.Field("Started", output.LocalTime(job.CreatedAt))
	if job.FinishedAt != nil {
		t.Field("Ended", output.LocalTime(*job.FinishedAt))
	}
	err = s.Print(struct {
		client.Job
		Results map[string]resultView `json:"results"`
	}{job, viewResults(report.Results)}, t)
	if err == nil && !s.JSON {
		_, err = io.WriteString(s.Out, "\n"+formatResults(report.Results))
	}
	return err
}

func cancelJob(s *session.Session) error {
	if err := s.API.CancelJob(s.Ctx, s.Args[0]); err != nil {
		return err
	}
	if s.NoWait {
		report, err := s.API.Job(s.Ctx, s.Args[0])
		return showJob(s, report, err)
	}
	report, err := s.API.WaitJob(s.Ctx, s.Args[0], nil)
	return showJob(s, report, err)
}
