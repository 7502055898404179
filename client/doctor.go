package client

import (
	"context"
	"encoding/json"
	"net/http"
)

// DoctorOptions says what Examine may change. With the zero value it changes nothing.
type DoctorOptions struct {
	// Repair makes the repairs that can lose nothing.
	Repair bool `json:"repair,omitempty"`
	// Discard is the id of a server whose quarantined disks are to be deleted, or of a volume whose data has no record.
	Discard string `json:"discard,omitempty"`
}

// Diagnosis is the result of one run of the doctor. Hosts and Servers count what was checked.
type Diagnosis struct {
	// Agrees means that no finding is a problem.
	Agrees   bool      `json:"agrees"`
	Hosts    int       `json:"hosts"`
	Servers  int       `json:"servers"`
	Findings []Finding `json:"findings"`
}

// Finding is a difference between the database and a host or, if it is not a Problem, a remark.
type Finding struct {
	// Kind is host, setup, version, waiting, busy, task, claim, copy, disk, domain, power, layers, file, quarantine, foreign,
	// backup, standby, fence, failover, volume or ceph.
	Kind     string `json:"kind"`
	Problem  bool   `json:"problem"`
	Host     string `json:"host,omitempty"`
	ServerID string `json:"server_id,omitempty"`
	// VolumeID names a volume or a snapshot of one.
	VolumeID string `json:"volume_id,omitempty"`
	Detail   string `json:"detail"`
	// Remedy says what a repair does if the finding is Repairable, and otherwise what an operator can do.
	Remedy     string `json:"remedy,omitempty"`
	Repairable bool   `json:"repairable,omitempty"`
	// Repairing means that the repair has been made or begun. A later call of Examine shows its result.
	Repairing bool `json:"repairing,omitempty"`
	// RepairFailure is why the last repair of the server failed. It makes the finding a Problem.
	RepairFailure string `json:"repair_failure,omitempty"`
}

// Examine runs the doctor, which compares the ledger, the servers, and each host's domains and disk files. It
// is for administrators.
func (c *Client) Examine(ctx context.Context, options DoctorOptions) (Diagnosis, error) {
	reply, _, err := do[map[string]Diagnosis](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: "/doctor", body: options,
	})
	return reply["diagnosis"], err
}

// ForceDown asserts that a host is powered off, or takes that back. It is for administrators.
func (c *Client) ForceDown(ctx context.Context, host string, down bool) error {
	return c.changeService(ctx, host, call{method: http.MethodPut, body: map[string]bool{"forced_down": down}})
}

func (c *Client) changeService(ctx context.Context, host string, request call) error {
	type service struct {
		ID string `json:"id"`
	}
	var services []service
	var err error
	if host != "" {
		services, err = get[[]service](ctx, c, computeService, "/os-services",
			"services", queryOf("host", host, "binary", "nova-compute"))
	}
	if err != nil {
		return err
	}
	found, err := exactlyOne("host", host, services, func(s service) string { return s.ID })
	if err == nil {
		request.service, request.path = computeService, pathOf("os-services", found.ID)
		_, _, err = do[json.RawMessage](ctx, c, request)
	}
	return err
}

// Examination is the earlier name of DoctorOptions.
type Examination = DoctorOptions
