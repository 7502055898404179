//go:build bench

package dashboard_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/dashboard/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	serversPerHost = 20
	runs           = 5
)

type scaledCloud struct {
	*rig.Cloud
	// ids replaces the placeholders in the pages' paths with real ids.
	ids *strings.Replacer
}

// newScaledCloud starts three hosts with agents and minions. It then adds the given number of hosts, with
// their servers and keys, by copying database rows. The copied hosts are fuller than the real ones, so the
// dry runs choose a host that can answer.
func newScaledCloud(t *testing.T, hosts int) scaledCloud {
	c := rig.NewCloud(t, "resize.same_host=never")
	server := c.Admin.Boot("1", c.Image)
	server.Does(`{"migrate": null}`, "VERIFY_RESIZE")
	server.Does(`{"confirmResize": null}`, "ACTIVE")
	move := c.Admin.Get("/ferry/v1/moves").Text("moves/0/id")
	job := c.Admin.Post("/ferry/v1/fleet/jobs", `{"target": "*", "function": "test.ping"}`).Text("job/id")
	read := c.DB.Read(t.Context())
	host, hostErr := db.One[hostdb.Host](read, db.ErrNoRow)
	key, keyErr := db.One[fleetdb.Key](read, db.ErrNoRow)
	model, modelErr := db.One[serverdb.Server](read, db.ErrNoRow)
	claim, claimErr := db.One[ledger.Claim](read, db.ErrNoRow)
	require.NoError(t, errors.Join(hostErr, keyErr, modelErr, claimErr))
	c.Stop() // The copying would otherwise block the roles' writes.
	for i := range hosts {
		name := fmt.Sprintf("node%04d", i)
		host.ID, host.UUID, host.Name, host.AliveUntil = 0, uuid.NewString(), name, time.Now().Add(time.Hour).UnixMilli()
		key.Name, key.Fingerprint = name, fmt.Sprintf("%064x", i)
		servers, claims := make([]serverdb.Server, serversPerHost), make([]ledger.Claim, serversPerHost)
		for j := range servers {
			model.ID, model.Name, model.Host = uuid.NewString(), fmt.Sprintf("guest-%d-%d", i, j), name
			servers[j], claims[j] = model, ledger.Claim{ServerID: model.ID, Host: name, Holds: claim.Holds}
		}
		require.NoError(t, c.DB.Tx(t.Context(), func(tx *gorm.DB) error {
			return errors.Join(tx.Create(&host).Error, tx.Create(&key).Error,
				tx.Create(&servers).Error, tx.Create(&claims).Error)
		}))
	}
	c.Start()
	apitest.Until(t, "the guest is started again", func() bool { return server.Latest().Text("action") == "start" })
	server.Settles("ACTIVE")
	require.Equal(t, fmt.Sprint(hosts+3), c.Admin.Get("/ferry/v1/capacity/zones").Text("zones/0/hosts"))
	return scaledCloud{c, strings.NewReplacer("SERVER", server.ID, "MOVE", move, "JOB", job, "HOST", server.Host())}
}

// load opens a page and returns the browser's own measure of the milliseconds from the start of the
// navigation to the end of the load event.
func (s scaledCloud) load(b rig.Browser, path, text string) float64 {
	b.Open(s.URL + s.ids.Replace(path))
	b.Sees("#content", text)
	b.Until(`performance.getEntriesByType("navigation")[0].duration`)
	return rig.Run(b, chromedp.Evaluate[float64](`performance.getEntriesByType("navigation")[0].duration`))
}

func TestEachPageLoadsInATenfoldCloudWithinThreeTimes(t *testing.T) {
	clouds := []scaledCloud{newScaledCloud(t, 100), newScaledCloud(t, 1000)}
	// Cookies are shared between the ports of a host, so each cloud needs its own browser.
	browsers := []rig.Browser{rig.NewBrowser(t), rig.NewBrowser(t)}
	for i, b := range browsers {
		b.Open(clouds[i].URL)
		b.Login("admin", clouds[i].Password)
	}
	for _, page := range []struct{ path, text string }{
		{"/", "node0000"}, {"/servers", "guest-"},
		{"/servers?q=guest-0-19", "guest-0-19"}, {"/servers/SERVER", "confirmResize"},
		{"/servers/SERVER/resize", "Goes to host"},
		{"/servers/SERVER/migrate", "Goes to host"}, {"/moves/MOVE", "finish_resize"},
		{"/hosts", "node0000"}, {"/hosts/node0050", "guest-50-"},
		{"/host-operations/new?kind=drain&target=HOST", "planned"},
		{"/commands?target=*&function=test.ping", "would run"},
		{"/commands/jobs/JOB", "True"}, {"/commands/keys?state=accepted", "node0000"},
	} {
		var times [2][]float64
		for range runs {
			for i, s := range clouds {
				times[i] = append(times[i], s.load(browsers[i], page.path, page.text))
			}
		}
		small, large := slices.Sorted(slices.Values(times[0]))[runs/2], slices.Sorted(slices.Values(times[1]))[runs/2]
		t.Logf("%-46s %5.0f ms %5.0f ms %5.1f times", page.path, small, large, large/small)
		assert.LessOrEqual(t, large/small, 3.0, page.path)
	}
}
