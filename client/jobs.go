package client

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/natural"
	"github.com/ferry/ferry/internal/unixsocket"
)

// JobRequest asks for a function to be run on hosts. It needs the fleet role, as all host commands do.
type JobRequest struct {
	// ID is a UUID that makes the request safe to repeat. StartJob picks one if it is empty.
	ID     string `json:"id,omitempty"`
	Target string `json:"target"`
	// TargetType is glob (the default), list, regex, grain, pillar, label, zone, aggregate or compound.
	TargetType string   `json:"target_type,omitempty"`
	Function   string   `json:"function"`
	Args       []string `json:"args,omitempty"`
	// ArgsBase64 replaces Args when an argument is not UTF-8, which JSON cannot carry. StartJob fills it in.
	ArgsBase64 [][]byte `json:"args_base64,omitempty"`
	// TimeoutSeconds bounds the run on each host, and DeadlineSeconds the wait for one that is offline.
	TimeoutSeconds  float64 `json:"timeout_seconds,omitempty"`
	DeadlineSeconds float64 `json:"deadline_seconds,omitempty"`
	// Batch is how many hosts run at a time, such as "5" or "10%".
	Batch         string `json:"batch,omitempty"`
	StopOnFailure bool   `json:"stop_on_failure,omitempty"`
}

// Job is a request that the cloud has stored. Its Batch is always a count, never a percentage.
type Job struct {
	JobRequest
	User          string `json:"user"`
	ScriptVersion int64  `json:"script_version,omitempty"`
	RetryOf       string `json:"retry_of,omitempty"`
	// Local means that it came through a master's socket.
	Local      bool       `json:"local"`
	CreatedAt  time.Time  `json:"created_at"`
	FinishedAt *time.Time `json:"finished_at"`
	// Counts has the number of targets in each status. Only Jobs fills it in.
	Counts map[string]int `json:"counts,omitempty"`
}

// Dispatch is a new job, with the Minion.Status that each of its targets had before anything was sent.
type Dispatch struct {
	Job     Job               `json:"job"`
	Minions map[string]string `json:"minions"`
	// Skipped names the hypervisors that match the target but have no minion with an accepted key.
	Skipped []string `json:"skipped,omitempty"`
}

// JobResult is the state or the result of a job on one minion.
type JobResult struct {
	Minion string `json:"minion"`
	// Status is queued, then running, then one of ok, failed, timed_out, undelivered, cancelled and unknown.
	Status string `json:"status"`
	// ExitCode is nil unless the function exited by itself.
	ExitCode *int   `json:"exit_code"`
	Stdout   []byte `json:"stdout_base64,omitempty"`
	Stderr   []byte `json:"stderr_base64,omitempty"`
	// Truncated means that output past the minion's cap was dropped.
	Truncated bool `json:"truncated,omitempty"`
	// Reason explains the status when the exit code does not.
	Reason     string     `json:"reason,omitempty"`
	StartedAt  *time.Time `json:"started_at"`
	FinishedAt *time.Time `json:"finished_at"`
}

// JobOutput is a piece of what a job that is still running has printed.
type JobOutput struct {
	Minion string `json:"minion"`
	Stderr bool   `json:"stderr,omitempty"`
	// Start is the offset of Data in the stream. The same piece may arrive twice.
	Start int    `json:"start"`
	Data  []byte `json:"data_base64"`
}

// JobProgress is what has changed about a job since an earlier Revision.
type JobProgress struct {
	Job      Job   `json:"job"`
	Revision int64 `json:"revision"`
	// More means that there is more to read at once, even if the job has ended.
	More    bool        `json:"more"`
	Results []JobResult `json:"results"`
	Output  []JobOutput `json:"output"`
}

// JobReport is a job and the results of all its targets, sorted by name. A target that is still running has
// its output so far.
type JobReport struct {
	Job     Job
	Results []JobResult
}

// DialMaster returns a client of a master's own socket, which works while the API, the database or
// the broker is down. It serves only Minions and the methods on jobs.
func DialMaster(socket string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return unixsocket.Dial(ctx, socket) }
	return &Client{
		http:    &http.Client{Transport: &http.Transport{DialContext: dial}},
		session: session{endpoints: map[string]string{ferryService: "http://master/ferry/v1"}},
	}
}

func fleetCall[T any](
	ctx context.Context, c *Client, method string, query url.Values, body any, path ...string,
) (T, error) {
	reply, _, err := do[T](ctx, c, call{
		method: method, service: ferryService, path: "/fleet" + pathOf(path...), query: query, body: body,
	})
	return reply, err
}

// fleetExec is like fleetCall, but discards the reply.
func fleetExec(ctx context.Context, c *Client, method string, query url.Values, body any, path ...string) error {
	_, err := fleetCall[json.RawMessage](ctx, c, method, query, body, path...)
	return err
}

// retryDuringOutage repeats a request for up to timeout while the cloud is unreachable or answers with a
// server error. The request must be safe to repeat.
func retryDuringOutage[T any](ctx context.Context, timeout time.Duration, request func() (T, error)) (T, error) {
	var failedAt time.Time
	delay := backoff.Delay{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		reply, err := request()
		if failedAt.IsZero() {
			failedAt = time.Now()
		}
		refusal, refused := errors.AsType[*Error](err)
		if err == nil || refused && refusal.Status < http.StatusInternalServerError ||
			time.Since(failedAt) > timeout || delay.Wait(ctx) != nil {
			return reply, err
		}
	}
}

// StartJob stores a job and returns. It fails if the target matches no minion.
func (c *Client) StartJob(ctx context.Context, request JobRequest) (Dispatch, error) {
	if request.ID == "" {
		request.ID = uuid.NewString()
	}
	if slices.ContainsFunc(request.Args, func(arg string) bool { return !utf8.ValidString(arg) }) {
		request.ArgsBase64 = nil
		for _, arg := range request.Args {
			request.ArgsBase64 = append(request.ArgsBase64, []byte(arg))
		}
		request.Args = nil
	}
	const timeout = 2 * time.Second // This is enough to learn the result of a request whose reply was lost.
	return retryDuringOutage(ctx, timeout, func() (Dispatch, error) {
		return fleetCall[Dispatch](ctx, c, http.MethodPost, nil, request, "jobs")
	})
}

// RetryJob starts a job again on the targets where it did not succeed, including those whose status is
// unknown.
func (c *Client) RetryJob(ctx context.Context, id string) (Dispatch, error) {
	return fleetCall[Dispatch](ctx, c, http.MethodPost, nil, nil, "jobs", id, "retry")
}

// CancelJob asks for a job to be stopped wherever it has not ended.
func (c *Client) CancelJob(ctx context.Context, id string) error {
	return fleetExec(ctx, c, http.MethodPost, nil, nil, "jobs", id, "cancel")
}

// Jobs lists up to limit jobs, newest first. If marker is set, the list starts after that job.
func (c *Client) Jobs(ctx context.Context, marker string, limit int) ([]Job, error) {
	return get[[]Job](ctx, c, ferryService, "/fleet/jobs", "jobs",
		queryOf("marker", marker, "limit", strconv.Itoa(limit)))
}

// Job returns the current state of a job, given its id or a prefix of its id.
func (c *Client) Job(ctx context.Context, id string) (JobReport, error) {
	return c.followJob(ctx, id, false, nil)
}

// WaitJob follows a job to its end, and passes each change to watch unless that is nil. A target that did not
// succeed does not make it return an error. If ctx ends first, the job keeps running.
func (c *Client) WaitJob(ctx context.Context, id string, watch func(JobProgress)) (JobReport, error) {
	return c.followJob(ctx, id, true, watch)
}

func (c *Client) followJob(ctx context.Context, id string, wait bool, watch func(JobProgress)) (JobReport, error) {
	var timeout time.Duration
	if wait {
		timeout = outageTimeout
	}
	results := map[string]JobResult{}
	var output []JobOutput
	for after := int64(0); ; {
		query := queryOf("after", strconv.FormatInt(after, 10), "wait", strconv.FormatBool(wait))
		p, err := retryDuringOutage(ctx, timeout, func() (JobProgress, error) {
			return fleetCall[JobProgress](ctx, c, http.MethodGet, query, nil, "jobs", id)
		})
		if err != nil {
			return JobReport{}, err
		}
		for _, result := range p.Results {
			results[result.Minion] = result
		}
		if !wait {
			output = append(output, p.Output...)
		} else if watch != nil {
			watch(p)
		}
		id, after = p.Job.ID, p.Revision
		if !p.More && (!wait || p.Job.FinishedAt != nil) {
			return newJobReport(p.Job, results, output), nil
		}
	}
}

func newJobReport(job Job, results map[string]JobResult, output []JobOutput) JobReport {
	for _, piece := range output {
		result := results[piece.Minion]
		stream := &result.Stdout
		if piece.Stderr {
			stream = &result.Stderr
		}
		if result.Status == "running" && piece.Start == len(*stream) {
			*stream = append(*stream, piece.Data...)
			results[piece.Minion] = result
		}
	}
	byName := func(a, b JobResult) int { return natural.Compare(a.Minion, b.Minion) }
	return JobReport{Job: job, Results: slices.SortedFunc(maps.Values(results), byName)}
}
