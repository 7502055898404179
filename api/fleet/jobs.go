package fleet

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/fleet/target"
	"github.com/ferry/ferry/internal/cloud/execution"
)

func startJob(s *store.Store, r *rest.Request) (rest.Reply, error) {
	request, err := rest.Decode[client.JobRequest](r)
	timeout, timeoutErr := parseSeconds("timeout_seconds", request.TimeoutSeconds)
	deadline, deadlineErr := parseSeconds("deadline_seconds", request.DeadlineSeconds)
	if err := cmp.Or(err, timeoutErr, deadlineErr); err != nil {
		return rest.Reply{}, err
	}
	if len(request.Args) > 0 && len(request.ArgsBase64) > 0 {
		return rest.Reply{}, rest.Invalid("args_base64", "it stands in for args, so give only one of them")
	}
	return dispatchReply(s.Submit(r.Context(), r.Caller, store.Spec{
		ID: request.ID, Kind: target.Kind(request.TargetType), Target: request.Target, Function: request.Function,
		Args:    append(request.ArgsBase64, rest.Map(request.Args, func(arg *string) []byte { return []byte(*arg) })...),
		Timeout: timeout, Deadline: deadline, Batch: request.Batch, StopOnFailure: request.StopOnFailure,
	}))
}

func retryJob(s *store.Store, r *rest.Request) (rest.Reply, error) {
	return dispatchReply(s.Retry(r.Context(), r.Caller, r.Var("id")))
}

func dispatchReply(d store.Dispatch, err error) (rest.Reply, error) {
	dispatch := client.Dispatch{Job: viewJob(&d.Job), Minions: map[string]string{}, Skipped: d.Skipped}
	for _, m := range d.Minions {
		dispatch.Minions[m.Name] = m.Status
	}
	return rest.Reply{Status: http.StatusAccepted, Body: dispatch}, err
}

func cancelJob(s *store.Store, r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusAccepted), s.Cancel(r.Context(), r.Caller, r.Var("id"))
}

func viewJob(job *fleetdb.Job) client.Job {
	view := client.Job{
		JobRequest: client.JobRequest{
			ID: job.UUID, Target: job.Target, TargetType: job.TargetKind, Function: job.Function,
			Args:           rest.Map(job.Args, func(arg *[]byte) string { return string(*arg) }),
			TimeoutSeconds: job.Timeout.Seconds(), DeadlineSeconds: job.Deadline.Seconds(), StopOnFailure: job.StopOnFailure,
		},
		User: job.Caller.UserName, ScriptVersion: job.ScriptVersion, RetryOf: job.RetryOf, Local: job.Local,
		CreatedAt: job.CreatedAt, FinishedAt: job.FinishedAt,
	}
	if slices.ContainsFunc(job.Args, func(arg []byte) bool { return !utf8.Valid(arg) }) {
		view.ArgsBase64 = job.Args
	}
	if job.BatchSize > 0 {
		view.Batch = strconv.Itoa(job.BatchSize)
	}
	return view
}

func viewStatus(status execution.TargetStatus) string {
	if status == execution.TargetHeld {
		status = execution.TargetQueued
	}
	return string(status)
}

func listJobs(s *store.Store, r *rest.Request) (rest.Reply, error) {
	page, err := r.Page()
	if err != nil {
		return rest.Reply{}, err
	}
	jobs, tallies, err := s.Jobs(r.Context(), page)
	return rest.OK("jobs", rest.Map(jobs, func(job *fleetdb.Job) client.Job {
		view := viewJob(job)
		view.Counts = map[string]int{}
		for status, n := range tallies[job.ID] {
			view.Counts[viewStatus(status)] += n
		}
		return view
	})), err
}

func viewResult(t *fleetdb.Target) client.JobResult {
	return client.JobResult{
		Minion: t.Minion, Status: viewStatus(t.Status), ExitCode: t.ExitCode, Stdout: t.Stdout, Stderr: t.Stderr,
		Truncated: t.Truncated, Reason: t.Reason, StartedAt: t.StartedAt, FinishedAt: t.FinishedAt,
	}
}

func followJob(s *store.Store, r *rest.Request) (rest.Reply, error) {
	after, timeout, err := pollParams(r)
	if err == nil && timeout == 0 {
		err = r.WaitAsHeavy()
	}
	if err != nil {
		return rest.Reply{}, err
	}
	p, err := s.Follow(r.Context(), r.Var("id"), after, timeout)
	return rest.Reply{Status: http.StatusOK, Body: client.JobProgress{
		Job: viewJob(&p.Job), Revision: p.Revision, More: p.More,
		Results: rest.Map(p.Targets, viewResult),
		Output: rest.Map(p.Chunks, func(c *fleetdb.Chunk) client.JobOutput {
			return client.JobOutput{Minion: c.Minion, Stderr: c.Stderr, Start: c.Start, Data: c.Data}
		}),
	}}, err
}

// listEvents lists the events that follow the ID in `after`. Without that parameter it answers at once with
// the latest ID, from which a client can start to follow.
func listEvents(s *store.Store, r *rest.Request) (rest.Reply, error) {
	after, timeout, err := pollParams(r)
	var events []fleetdb.Event
	switch {
	case err != nil:
	case r.Query.Has("after"):
		events, err = s.Events(r.Context(), after, timeout)
	default:
		after, err = s.LastEvent(r.Context())
	}
	views := rest.Map(events, func(e *fleetdb.Event) client.FleetEvent {
		after = e.ID
		return client.FleetEvent{ID: e.ID, Tag: e.Tag, At: e.CreatedAt, User: e.UserName, Detail: e.Detail}
	})
	return rest.Reply{Status: http.StatusOK, Body: client.FleetEvents{Events: views, Last: after}}, err
}
