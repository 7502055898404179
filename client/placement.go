package client

import (
	"context"
	"encoding/json"
	"net/http"
)

// Explanation gives the scheduler's reasons for the result of a dry run.
type Explanation struct {
	// Refusal is set if no host fits.
	Refusal string `json:"refusal,omitempty"`
	// Passed counts the hosts that fit. Tally counts the others by the reason that they were refused.
	Passed int     `json:"passed"`
	Tally  []Count `json:"tally"`
	// Hosts lists the hosts that fit, best first, and then the others. Only administrators get it.
	Hosts []Verdict `json:"hosts,omitempty"`
}

// Count is how many hosts were refused for one reason.
type Count struct {
	Filter string `json:"filter"`
	Reason string `json:"reason"`
	Hosts  int    `json:"hosts"`
}

// Verdict is the scheduler's decision on one host.
type Verdict struct {
	Host string `json:"host"`
	// Filter is the first filter that refused the host, and Reason says why. Both are "" if the host fits.
	Filter string `json:"filter,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Weight is the sum of the scores' values. If only one host fits, it is not weighed.
	Weight float64 `json:"weight"`
	Scores []Score `json:"scores,omitempty"`
}

// Score is one weigher's part of a weight. Value is Raw after it is normalised and multiplied by the
// weigher's multiplier.
type Score struct {
	Weigher string  `json:"weigher"`
	Raw     float64 `json:"raw"`
	Value   float64 `json:"value"`
}

// refusal returns the error that the real request would have got, or nil if a host fits.
func (e Explanation) refusal(requestID string) error {
	if e.Refusal == "" {
		return nil
	}
	return &Error{Status: http.StatusBadRequest, Message: e.Refusal, RequestID: requestID}
}

// ServerOptions describe a server to plan. The fields mean the same as in NewServer.
type ServerOptions struct {
	FlavorID       string              `json:"flavor_id"`
	ImageID        string              `json:"image_id"`
	Zone           string              `json:"availability_zone,omitempty"`
	Host           string              `json:"host,omitempty"`
	Hints          map[string][]string `json:"hints,omitempty"`
	Ports          []NewPort           `json:"networks,omitempty"`
	SecurityGroups []string            `json:"security_groups,omitempty"`
}

// ServerPlan is where a server would be built if it were created now.
type ServerPlan struct {
	Host string `json:"host,omitempty"`
	Explanation
}

// PlanServer says what CreateServer would do, and changes nothing. If no host fits, it returns the
// plan, which says why, along with the error.
func (c *Client) PlanServer(ctx context.Context, options ServerOptions) (ServerPlan, error) {
	reply, id, err := do[map[string]ServerPlan](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: "/servers/dry-run", body: options,
	})
	if err == nil {
		err = reply["plan"].refusal(id)
	}
	return reply["plan"], err
}

// CaseOptions pick the request of a scheduler case: a server's move, or a new server. If no field is set, the
// request asks for no resources, so every working host fits.
type CaseOptions struct {
	ServerID string
	// FlavorID resizes the server; without it the server is migrated. With ImageID it describes a new server.
	FlavorID string
	ImageID  string
}

// SchedulerCase returns the cloud as it is now, and a request, as a case for `ferry scheduler
// simulate`. It is for administrators.
func (c *Client) SchedulerCase(ctx context.Context, options CaseOptions) (json.RawMessage, error) {
	query := queryOf("server", options.ServerID, "flavor", options.FlavorID, "image", options.ImageID)
	return get[json.RawMessage](ctx, c, ferryService, "/scheduler/case", "case", query)
}
