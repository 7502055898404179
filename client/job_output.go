package client

import (
	"context"
	"net/http"
	"strconv"
)

// JobTail is a result that holds only the end of its output, with the full size of each stream.
type JobTail struct {
	JobResult
	StdoutBytes int `json:"stdout_bytes"`
	StderrBytes int `json:"stderr_bytes"`
}

// JobOverview is a job and all of its targets, in a size that does not grow with their output.
type JobOverview struct {
	Job     Job       `json:"job"`
	Results []JobTail `json:"results"`
}

// JobOverview is like Job, but returns only the end of each target's output.
func (c *Client) JobOverview(ctx context.Context, id string) (JobOverview, error) {
	return fleetCall[JobOverview](ctx, c, http.MethodGet, nil, nil, "jobs", id, "overview")
}

// JobOutputPage is a piece of one output stream. Total is the size of the whole stream in bytes.
type JobOutputPage struct {
	JobOutput
	Total int `json:"total"`
}

// JobOutputPage reads up to limit bytes, from start, of what a job printed on a minion where it has ended.
func (c *Client) JobOutputPage(
	ctx context.Context, id, minion string, stderr bool, start, limit int,
) (JobOutputPage, error) {
	query := queryOf("stderr", strconv.FormatBool(stderr), "start", strconv.Itoa(start), "limit", strconv.Itoa(limit))
	return fleetCall[JobOutputPage](ctx, c, http.MethodGet, query, nil, "jobs", id, "output", minion)
}
