//go:build bench

// These benchmarks drive a cloud through the Compute API alone, so that Nova and Ferry get the same calls.
package scale_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/test/apitest"
)

const (
	small, large = "small", "large"
	// waitTimeout only ends a run that would otherwise hang.
	waitTimeout = 10 * time.Minute
)

// driver is a client of one cloud.
type driver struct {
	url, token, image string
	http              *http.Client
	// polls counts the requests for a server's status.
	polls atomic.Int64
}

func newDriver(url, token, image string) *driver {
	return &driver{
		url:   url,
		token: token,
		image: image,
		http:  &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 300, IdleConnTimeout: 20 * time.Second}},
	}
}

// refusal is the error for an HTTP status of 400 or more.
type refusal struct {
	status           int
	retryAfter, body string
}

func (r *refusal) Error() string { return fmt.Sprint("HTTP ", r.status, ": ", r.body) }

func (d *driver) call(method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, d.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"X-Auth-Token": {d.token}, "Content-Type": {"application/json"}, "Openstack-Api-Version": {"compute 2.60"},
	}
	response, err := d.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		err = &refusal{response.StatusCode, response.Header.Get("Retry-After"), string(reply)}
	}
	return reply, err
}

type server struct {
	ID, Status string
	Task       string `json:"OS-EXT-STS:task_state"`
	Flavor     struct {
		Name string `json:"original_name"`
	}
}

type reply struct {
	Server   server
	Servers  []server
	Services []struct{ State string }
}

func (d *driver) decode(method, path, body string) (r reply, err error) {
	data, err := d.call(method, path, body)
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	return r, err
}

func (d *driver) addFlavors(t *testing.T) {
	for i, name := range []string{small, large} {
		_, err := d.call(http.MethodPost, "/flavors",
			apitest.JSONf(`{"flavor": {"id": %s, "name": %[1]s, "vcpus": %s, "ram": %s, "disk": 1}}`, name, i+1, 512*(i+1)))
		require.NoError(t, err)
	}
}

func (d *driver) servicesUp() (up int) {
	r, _ := d.decode(http.MethodGet, "/os-services?binary=nova-compute", "")
	for _, service := range r.Services {
		if service.State == "up" {
			up++
		}
	}
	return up
}

// await polls until the server is idle and has the status. It polls at once, and then after each pause.
func (d *driver) await(s *server, status string, pause time.Duration) error {
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(pause) {
		r, err := d.decode(http.MethodGet, "/servers/"+s.ID, "")
		d.polls.Add(1)
		if err != nil {
			return err
		}
		*s = r.Server
		if s.Status == status && s.Task == "" {
			return nil
		} else if s.Status == "ERROR" ||
			status == "VERIFY_RESIZE" && s.Status == "ACTIVE" && s.Task == "" || time.Now().After(deadline) {
			return fmt.Errorf("%s is %s, not %s", s.ID, s.Status, status)
		}
	}
}

func (d *driver) boot(t *testing.T, count, clients int, pause time.Duration) []server {
	servers := make([]server, count)
	concurrently(t, count, clients, func(i int) error {
		r, err := d.decode(http.MethodPost, "/servers",
			apitest.JSONf(`{"server": {"name": "load", "imageRef": %s, "flavorRef": %s, "networks": "none"}}`,
				d.image, small))
		servers[i] = r.Server
		if err != nil {
			return err
		}
		return d.await(&servers[i], "ACTIVE", pause)
	})
	return servers
}

func (d *driver) resize(s *server) error {
	_, err := d.call(http.MethodPost, "/servers/"+s.ID+"/action",
		apitest.ResizeTo(map[string]string{small: large, large: small}[s.Flavor.Name]))
	return err
}

func (d *driver) confirm(s *server, pause time.Duration) error {
	if _, err := d.call(http.MethodPost, "/servers/"+s.ID+"/action", apitest.Confirm); err != nil {
		return err
	}
	return d.await(s, "ACTIVE", pause)
}

// cycle resizes and confirms, and returns the time from the request to VERIFY_RESIZE.
func (d *driver) cycle(s *server, pause time.Duration) (time.Duration, error) {
	began := time.Now()
	if err := d.resize(s); err != nil {
		return 0, err
	}
	if err := d.await(s, "VERIFY_RESIZE", pause); err != nil {
		return 0, err
	}
	return time.Since(began), d.confirm(s, pause)
}

// concurrently calls work for each number below count, with at most clients calls at a time. The first error
// fails the test.
func concurrently(t *testing.T, count, clients int, work func(i int) error) {
	t.Helper()
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(clients)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		group.Go(func() error { return work(i) })
	}
	require.NoError(t, group.Wait())
}
