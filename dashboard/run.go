package dashboard

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

type runPage struct {
	Scripts []client.Script
	// Request has an id of its own, so that a second click starts no second job.
	Request client.JobRequest
	Matched int
	Groups  []hostGroup
	Refusal *client.Error
}

// hostGroup lists the hosts whose minions have the same status.
type hostGroup struct {
	Status, Names string
	Count         int
}

// jobRequest reads a job from the query, which the preview and the run share. Each line of args is one
// argument, except for cmd.run, which takes all the text as one.
func jobRequest(v *pageRequest) (client.JobRequest, error) {
	timeout, err := v.intField("timeout")
	request := client.JobRequest{
		ID: v.PostForm.Get("id"), Target: v.Field("target"), TargetType: v.Field("target_type"),
		TimeoutSeconds: float64(timeout), Batch: v.Field("batch"), StopOnFailure: v.Field("stop_on_failure") != "",
	}
	var script string
	request.Function, script, _ = strings.Cut(v.Field("function"), " ")
	if script != "" {
		request.Args = []string{script}
	}
	text := strings.TrimRight(v.Field("args"), "\n")
	if text != "" && request.Function == "cmd.run" {
		request.Args = append(request.Args, text)
	} else if text != "" {
		request.Args = append(request.Args, strings.Split(text, "\n")...)
	}
	return request, err
}

func showRun(v *pageRequest) (any, error) {
	v.Title = "Run a command"
	scripts, err := latestScripts(v)
	request, refusal := jobRequest(v)
	request.ID = cmp.Or(request.ID, uuid.NewString())
	var minions []client.Minion
	if refusal == nil && request.Target != "" && request.Function != "" {
		minions, refusal = v.api.Minions(v.Context(), request.Target, request.TargetType)
	}
	byStatus := map[string][]string{}
	for _, m := range minions {
		byStatus[m.Status] = append(byStatus[m.Status], m.Name)
	}
	p := runPage{Scripts: scripts, Request: request, Matched: len(minions), Refusal: asClientError(refusal)}
	for _, status := range slices.Sorted(maps.Keys(byStatus)) {
		p.Groups = append(p.Groups, hostGroup{status, natural.Abbreviate(byStatus[status]), len(byStatus[status])})
	}
	return p, err
}

func startJob(v *pageRequest) (string, error) {
	request, err := jobRequest(v)
	if err != nil {
		return "", err
	}
	return jobLink(v.api.StartJob(v.Context(), request))
}

// jobLink returns the URL of a new job's page. The number of skipped hosts goes in the URL, because the API
// reports it only when the job starts.
func jobLink(dispatch client.Dispatch, err error) (string, error) {
	path := link("commands", "jobs", dispatch.Job.ID)
	if len(dispatch.Skipped) > 0 {
		path += "?skipped=" + plainCount(int64(len(dispatch.Skipped)))
	}
	return path, err
}
