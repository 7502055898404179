//go:build soak

package members_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/test/apitest"
)

const (
	servers = "/compute/v2.1/servers"
	images  = "/image/v2/images"
	span    = 8 * time.Second
)

var (
	megabyte = strings.Repeat("x", 1<<20-1000)
	flat     = apitest.JSONf(`{"a": %s}`, megabyte)
	nested   = strings.Repeat(`{"a":`, 29) + flat + strings.Repeat("}", 29)
)

func posting(path, body string) func(*cloud, apitest.User) request {
	return func(*cloud, apitest.User) request {
		return request{method: http.MethodPost, path: path, body: text(body)}
	}
}

func getting(path, header string) func(*cloud, apitest.User) request {
	return func(*cloud, apitest.User) request { return request{method: http.MethodGet, path: path, header: header} }
}

// listingLarge fills the member's quotas with the largest images and servers, and then lists them.
func listingLarge(path string) func(*cloud, apitest.User) request {
	return func(c *cloud, u apitest.User) request {
		metadata := map[string]string{}
		for i := range 128 {
			metadata[fmt.Sprintf("%0255d", i)] = megabyte[:255]
		}
		for i := range 100 {
			image, reply := u.Upload(apitest.JSONf(`{"disk_format": "raw", "a": %s, "b": %[1]s, "c": %[2]s}`,
				megabyte[:65000], fmt.Sprint(i)), []byte("x"))
			reply.Want(http.StatusNoContent)
			if i < 10 {
				u.Create("s", "1", image, apitest.JSONf(`, "metadata": %s, "user_data": %s`, metadata, megabyte[:65532])).
					Settles("ACTIVE")
			}
		}
		return request{method: http.MethodGet, path: path}
	}
}

func renaming(c *cloud, u apitest.User) request {
	return request{method: http.MethodPut, path: servers + "/" + u.Boot("1", c.image).ID, body: func(n int64) io.Reader {
		return strings.NewReader(fmt.Sprintf(`{"server": {"name": "n%d"}}`, n))
	}}
}

// stalled is a body that never comes.
type stalled struct{ context.Context }

func (s stalled) Read([]byte) (int, error) {
	select {
	case <-s.Done():
	case <-time.After(span + 2*time.Second):
	}
	return 0, io.ErrUnexpectedEOF
}

func stallingUploads(c *cloud, u apitest.User) request {
	id := u.Post(images, `{"disk_format": "raw"}`).Want(http.StatusCreated).Text("id")
	return request{http.MethodPut, images + "/" + id + "/file",
		"Content-Type: application/octet-stream", func(int64) io.Reader {
			return io.MultiReader(strings.NewReader("x"), stalled{c.t.Context()})
		}}
}

func stallingBodies(c *cloud, _ apitest.User) request {
	return request{method: http.MethodPost, path: servers, body: func(int64) io.Reader {
		return io.MultiReader(strings.NewReader(flat[:len(flat)-1]), stalled{c.t.Context()})
	}}
}

func wrongLogins(*cloud, apitest.User) request {
	return request{method: http.MethodPost, path: "/identity/v3/auth/tokens", body: func(n int64) io.Reader {
		return strings.NewReader(apitest.JSONf(`{"auth": {"identity": {"methods": ["password"],
			"password": {"user": {"name": %s, "domain": {"id": "default"}, "password": "guess"}}}}}`, fmt.Sprint("user", n)))
	}}
}

// loudJob has every host print 2 MB of different output, and then views the job's page.
func loudJob(c *cloud, u apitest.User) request {
	c.admin.Do(http.MethodPut, "/identity/v3/projects/"+u.ProjectID+"/users/"+u.ID+"/roles/fleet", "").
		Want(http.StatusNoContent)
	api, err := client.Login(c.t.Context(), client.Credentials{
		AuthURL: u.URL + "/identity", Username: "member", Password: "pw", ProjectName: "member",
	})
	require.NoError(c.t, err)
	const noise = "head -c 750000 /dev/urandom | base64 -w0"
	job, err := api.StartJob(c.t.Context(), client.JobRequest{
		Target: "*", Function: "cmd.run", Args: []string{noise + "; " + noise + " >&2"},
	})
	require.NoError(c.t, err)
	report, err := api.WaitJob(c.t.Context(), job.Job.ID, nil)
	require.NoError(c.t, err)
	require.Len(c.t, report.Results, hosts)
	require.Len(c.t, report.Results[0].Stderr, 1_000_000)
	return request{method: http.MethodGet, path: "/commands/jobs/" + job.Job.ID, header: "Accept: text/html"}
}

func TestOneMemberHoldsUpNoOther(t *testing.T) {
	for _, s := range []struct {
		name        string
		connections int
		// reached is a status which shows that the requests got as far into the API as intended.
		reached int
		prepare func(*cloud, apitest.User) request
	}{
		{"nested bodies", 256, 400, posting(servers, nested)},
		{
			"long names", 200, 400,
			posting(servers, apitest.JSONf(`{"server": {"name": %s, "flavorRef": "1", "imageRef": "x"}}`, megabyte)),
		},
		{
			"bodies of many values", 256, 413,
			posting(servers, `{"server": {"tags": [`+strings.Repeat(`"",`, 300_000)+`""]}}`),
		},
		{"stalled bodies", 256, 0, stallingBodies},
		{"small reads", 1024, 200, getting("/compute/v2.1/flavors/1", "")},
		{"unknown paths", 256, 404, getting("/nowhere", "")},
		{"small changes", 256, 200, renaming},
		{"lists of large servers", 64, 200, listingLarge(servers + "/detail")},
		{"lists of large images", 64, 200, listingLarge(images + "?limit=1000")},
		{"stalled uploads", 1024, 429, stallingUploads},
		{"event streams", 256, 429, getting("/ferry/v1/events", "")},
		{"open pages", 256, 200, getting("/servers", "Accept: text/event-stream")},
		{"wrong logins", 256, 429, wrongLogins},
		{"new keys", 64, 409, posting("/compute/v2.1/os-keypairs", `{"keypair": {"name": "k"}}`)},
		{"pages of a loud job", 32, 200, loudJob},
	} {
		t.Run(s.name, func(t *testing.T) {
			c := start(t)
			member := c.admin.NewTenant("member", "member")
			r := s.prepare(c, member)
			quiet := c.watch(2 * time.Second)
			stop := flood(member, s.connections, r)
			loaded := c.watch(span)

			other := apitest.Login(t, member.URL, "victim", "pw")
			_, upload := other.Upload(`{"disk_format": "raw"}`, []byte("x"))
			assert.Equal(t, []int{204, 200}, []int{upload.Status, other.Status(http.MethodGet, "/ferry/v1/events", "")},
				"another user still uploads and follows")
			statuses, peak := stop(), c.peakMiB()
			t.Logf("peak %d MiB; 95th percentile %s, and %s when quiet; the member got %v",
				peak, loaded.Round(100*time.Microsecond), quiet.Round(100*time.Microsecond), statuses)
			assert.Less(t, peak, 400)
			assert.LessOrEqual(t, loaded, 5*quiet+50*time.Millisecond)
			assert.Positive(t, statuses[s.reached])
		})
	}
}

func TestNestingCostsLittle(t *testing.T) {
	c := start(t)
	member := c.admin.NewTenant("member", "member")
	ticks := map[string]int{}
	for range 5 {
		for _, body := range []string{flat, nested} {
			before := c.cpuTicks()
			for range 30 {
				member.Post(servers, body).Want(http.StatusBadRequest)
			}
			ticks[body] += c.cpuTicks() - before
		}
	}
	ratio := float64(ticks[nested]) / float64(ticks[flat])
	t.Logf("a refused body nested 30 deep takes %.2f times the CPU of a flat one (%d and %d ticks)",
		ratio, ticks[nested], ticks[flat])
	assert.LessOrEqual(t, ratio, 2.0)
}
