package dashboard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/natural"
)

// outputPageBytes is how much of one stream a page shows.
const outputPageBytes = 64 << 10

func showJobs(v *pageRequest) (any, error) {
	v.Title = "History"
	read := func(p client.Page) ([]client.Job, error) { return v.api.Jobs(v.Context(), p.Marker, p.Limit) }
	return readPage(v, "after", pageSize, read, func(j client.Job) string { return j.ID })
}

// outcome is a job's result on a host. Hosts with equal outcomes are shown as one group.
type outcome struct {
	Status, Reason, Stdout, Stderr     string
	ExitCode, StdoutBytes, StderrBytes int
	Truncated                          bool
}

type outcomeGroup struct {
	outcome
	// First is one of the hosts that Names lists.
	Names, First string
	Count        int
	// StdoutCut and StderrCut mean that the page leaves out the start of that stream.
	StdoutCut, StderrCut bool
}

// mergeResults groups the hosts by outcome, with failures first and successes last.
func mergeResults(results []client.JobTail) []outcomeGroup {
	names := map[outcome][]string{}
	var groups []outcomeGroup
	for _, r := range results {
		o := outcome{
			r.Status, r.Reason, string(r.Stdout), string(r.Stderr),
			*cmp.Or(r.ExitCode, new(0)), r.StdoutBytes, r.StderrBytes, r.Truncated,
		}
		names[o] = append(names[o], r.Minion)
		if len(names[o]) == 1 {
			groups = append(groups, outcomeGroup{outcome: o, First: r.Minion})
		}
	}
	for i := range groups {
		g := &groups[i]
		g.Names, g.Count = natural.Abbreviate(names[g.outcome]), len(names[g.outcome])
		g.StdoutCut, g.StderrCut = len(g.Stdout) < g.StdoutBytes, len(g.Stderr) < g.StderrBytes
		g.Stdout, g.Stderr = asText(g.Stdout), asText(g.Stderr)
	}
	slices.SortStableFunc(groups, func(a, b outcomeGroup) int { return byUrgency(a.Status, b.Status) })
	return groups
}

func asText(output string) string { return strings.ToValidUTF8(output, "\uFFFD") }

type jobPage struct {
	client.Job
	Outcomes                        listing[outcomeGroup]
	Targets, Ended, Failed, Skipped int
}

func (p jobPage) finished() bool { return p.FinishedAt != nil }

func showJob(v *pageRequest) (any, error) {
	report, err := v.api.JobOverview(v.Context(), v.PathValue("id"))
	v.Title = report.Job.Function + " on " + report.Job.Target
	outcomes, pageErr := slicePage(v, "from", pageSize, mergeResults(report.Results))
	skipped, skippedErr := v.intField("skipped")
	p := jobPage{Job: report.Job, Outcomes: outcomes, Targets: len(report.Results), Skipped: skipped}
	for _, r := range report.Results {
		if status := execution.TargetStatus(r.Status); status.Final() {
			p.Ended++
			if status != execution.TargetOK {
				p.Failed++
			}
		}
	}
	return p, cmp.Or(err, pageErr, skippedErr)
}

// outputPage is the bytes from Start to End of one stream. Earlier is where the page before it starts.
type outputPage struct {
	client.JobOutputPage
	JobID, Text  string
	Earlier, End int
}

func showOutput(v *pageRequest) (any, error) {
	v.Title = "Output on " + v.PathValue("minion")
	start, err := v.intField("start")
	if err != nil {
		return nil, err
	}
	page, err := v.api.JobOutputPage(v.Context(), v.PathValue("id"),
		v.PathValue("minion"), v.Field("stderr") == "true", start, outputPageBytes)
	return outputPage{
		page, v.PathValue("id"), asText(string(page.Data)), max(start-outputPageBytes, 0), start + len(page.Data),
	}, err
}

var jobActions = map[string]action{
	"retry":  func(v *pageRequest) (string, error) { return jobLink(v.api.RetryJob(v.Context(), v.PathValue("id"))) },
	"cancel": func(v *pageRequest) (string, error) { return "", v.api.CancelJob(v.Context(), v.PathValue("id")) },
}
