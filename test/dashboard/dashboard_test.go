// These tests share one simulated cloud and one browser, in the order in which they are listed.
package dashboard_test

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/dashboard/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const markup = `<script>window.ran=1</script><img src=x>`

type session struct {
	rig.Browser
	cloud      *rig.Cloud
	admin, ann apitest.User
	// db belongs to the administrator. odd belongs to ann, and its name is HTML markup.
	db, odd apitest.Server
}

func TestDashboard(t *testing.T) {
	cloud := rig.NewCloud(t, "resize.same_host=never", "fleet.before_move=gate", "network.ovn_nb_connection=sim",
		"sim.step_delay="+cmp.Or(os.Getenv("STEP_DELAY"), "0s"))
	s := session{
		Browser: rig.NewBrowser(t), cloud: cloud, admin: cloud.Admin, ann: cloud.Admin.NewTenant("ann", "member"),
	}
	// Each move runs this script before its guest stops, so that a test can hold the move there or fail it.
	gate := "cd '" + cloud.Dir +
		"'; while [ -e hold ]; do sleep 0.1; done; [ ! -e fail ] || { echo the gate is shut >&2; exit 7; }"
	s.admin.Post("/ferry/v1/fleet/scripts", apitest.JSONf(`{"name": "gate", "content_base64": %s}`, []byte(gate))).
		Want(http.StatusOK)
	s.admin.NewFlavor("huge", `"vcpus": 8, "ram": 65536, "disk": 160`)
	s.db = s.admin.Create("db1", "1", cloud.Image, "")
	s.odd = s.ann.Create(markup, "1", cloud.Image, apitest.JSONf(`, "metadata": {"note": %s}`, markup))
	s.db.Settles("ACTIVE")
	s.odd.Settles("ACTIVE")

	for _, step := range []struct {
		name string
		run  func(session)
	}{
		{"guards", session.guards},
		{"log in", session.logIn},
		{"resize and confirm", session.resizeAndConfirm},
		{"migrate and revert", session.migrateAndRevert},
		{"refused resize", session.refusedResize},
		{"cancelled and failed moves", session.cancelledAndFailedMoves},
		{"drain and restore", session.drainAndRestore},
		{"command with a retry", session.commandWithRetry},
		{"maintain", session.maintain},
		{"scripts", session.scripts},
		{"keys", session.keys},
		{"hosts", session.hosts},
		{"search and paging", session.searchAndPaging},
		{"addresses", session.addresses},
		{"restart", session.restart},
		{"member", session.member},
	} {
		require.True(t, t.Run(step.name, func(t *testing.T) {
			s.T, s.admin.T, s.ann.T, s.db.T, s.odd.T = t, t, t, t, t
			step.run(s)
		}))
	}
}

func (s session) open(path string) { s.Open(s.cloud.URL + path) }

func (s session) do(verb string) { s.Follow("button[value=" + verb + "]") }

func latestAction(s apitest.Server) string {
	return s.Get("/ferry/v1/servers/" + s.ID + "/operations").Text("operations/0/action")
}

// flag creates a file that a test's script looks for, and returns a function that removes it.
func (s session) flag(name string) (remove func()) {
	path := filepath.Join(s.cloud.Dir, name)
	require.NoError(s.T, os.WriteFile(path, nil, 0o600))
	return func() { require.NoError(s.T, os.Remove(path)) }
}

// inspect checks what must be true of every page: no user's text has been interpreted as markup, and the page
// fits in 400 px. If SCREENSHOTS names a directory, it saves light, dark and narrow screenshots there.
func (s session) inspect(name string) {
	s.T.Helper()
	assert.False(s.T,
		rig.Run(s.Browser,
			chromedp.Evaluate[bool](`Boolean(window.ran || document.querySelector("main :is(script, img)"))`)), name)
	dir := os.Getenv("SCREENSHOTS")
	shoot := func(variant string) {
		if dir != "" {
			require.NoError(s.T,
				os.WriteFile(filepath.Join(dir, name+"-"+variant+".png"),
					rig.Run(s.Browser, chromedp.FullScreenshot(100)), 0o600))
		}
	}
	shoot("light")
	rig.Run(s.Browser, chromedp.EmulateViewport(400, 600))
	assert.LessOrEqual(s.T, rig.Run(s.Browser, chromedp.Evaluate[int](`document.documentElement.scrollWidth`)), 400, name)
	if dir != "" {
		s.prefer("dark")
		shoot("narrow")
	}
	rig.Run(s.Browser, chromedp.EmulateViewport(1200, 500))
	if dir != "" {
		shoot("dark")
		s.prefer("light")
	}
}

func (s session) prefer(scheme string) {
	rig.Run(s.Browser, chromedp.Func(func(ctx context.Context, tab *chromedp.Target) error {
		features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
		_, err := cdp.Call(ctx, tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
		return err
	}))
}

func (s session) logIn() {
	s.open("/servers?q=DB")
	s.Login("admin", "wrong")
	s.Sees("#refusal", "password")
	s.inspect("login")
	s.Login("admin", s.cloud.Password)
	s.Sees("tbody", "db1")
	assert.NotContains(s.T, s.Text("tbody"), markup, "the search that was asked for before the login")
	assert.Empty(s.T, rig.Run(s.Browser, chromedp.Evaluate[string](`document.cookie`)))
	s.open("/no/such/page")
	s.Sees("#failure", "There is no page at /no/such/page.")
	s.inspect("failure")
}

func (s session) restart() {
	s.open("/servers")
	s.Until(`content.dataset.live == "live" && (window.same = true)`)
	s.Fill("q", "half typed")
	s.cloud.Stop()
	s.Sees("#connection", "Not up to date")
	s.cloud.Start()
	s.admin.Create("after-the-restart", "1", s.cloud.Image, "")
	s.Sees("tbody", "after-the-restart")
	s.Until(`window.same && connection.innerText == "" && document.getElementsByName("q")[0].value == "half typed"`)
}

func (s session) member() {
	apitest.Until(s.T, "the guest that the restart stopped is started", func() bool {
		return latestAction(s.odd) == "start"
	})
	s.odd.Settles("ACTIVE")
	s.Follow(".account button")
	s.Login("ann", "pw")
	hidesOthers := func(name string) {
		s.inspect("member-" + name)
		assert.NotRegexp(s.T, `host\d|db1`,
			strings.ToLower(rig.Run(s.Browser, chromedp.Evaluate[string](`document.documentElement.outerHTML`))), name)
	}
	s.Sees("tbody", markup)
	hidesOthers("overview")
	s.Follow("tbody a")
	s.Sees("h1", markup)
	s.Sees("#metadata", markup)
	s.Until(`document.querySelector("#console")`)
	hidesOthers("server")
	s.Follow("#resize")
	s.Sees("#flavor-2", "Goes to another host")
	hidesOthers("resize")
	s.Click("#flavor-2 input")
	s.do("resize")
	s.Sees("#status", "awaits confirm")
	hidesOthers("move")
	for path, refusal := range map[string]string{
		"/hosts": "needs the admin role", "/commands": "needs the fleet role", "/servers/" + s.db.ID: "No server has",
	} {
		s.open(path)
		s.Sees("#failure", refusal)
	}

	s.open("/servers")
	s.admin.Do(http.MethodPatch, "/identity/v3/users/"+s.ann.ID, `{"user": {"enabled": false}}`).Want(http.StatusOK)
	s.Sees("h1", "Log in")
}
