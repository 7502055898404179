//go:build compat

package compat_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

func startHorizon(t *testing.T, c *cloud) (url string) {
	dir, address := t.TempDir(), "127.0.0.1:"+services.FreePort(t)
	require.NoError(t, os.Mkdir(filepath.Join(dir, "local"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "local", "__init__.py"), nil, 0o600))
	render(t, "services/local_settings.py", filepath.Join(dir, "local", "local_settings.py"), c.url)
	serve(t, "horizon", command(dir, []string{"DJANGO_SETTINGS_MODULE=openstack_dashboard.settings"},
		python, "-W", "ignore", "-m", "django", "runserver", "--noreload", "--insecure", address), func() bool {
		return services.Listens(address)
	})
	return "http://" + address
}

// browser is headless Chromium. Its methods fail the test, and then show what the page said.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) browser {
	program, err := process.Find("chromium")
	require.NoError(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program),
		chromedp.WindowSize(1600, 1000), chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(closeBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	require.NoError(t, chromedp.Do(ctx))
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*time.Minute)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatalf("%v, on a page that says:\n%s", err, b.text("body"))
	}
}

// text returns the joined text of all the elements that match.
func (b browser) text(selector string) string {
	text, err := chromedp.Run(b.ctx,
		chromedp.Evaluate[string](fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.innerText).join(' ')",
			selector)))
	require.NoError(b.t, err)
	return text
}

// sees waits for an element, and checks that Horizon shows no error or warning.
func (b browser) sees(selector string) {
	b.t.Helper()
	b.do(chromedp.WaitVisible(chromedp.CSS(selector)))
	assert.Empty(b.t, b.text(".alert-danger:not(.hide), .alert-warning:not(.hide)"))
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, time.Now().Format("150405.000.png")), picture, 0o600))
	}
}

// click clicks through JavaScript and not at a position, because Horizon's dialogs move as they slide in.
func click(selector string) chromedp.Action[chromedp.Void] {
	return func(ctx context.Context, _ *chromedp.Target) (chromedp.Void, error) {
		err := chromedp.Do(ctx, chromedp.WaitVisible(chromedp.CSS(selector)))
		if err == nil {
			_, err = chromedp.Run(ctx,
				chromedp.Evaluate[bool](fmt.Sprintf("document.querySelector(%q).click(), true", selector)))
		}
		return chromedp.Void{}, err
	}
}

// submits clicks something that loads a new page.
func (b browser) submits(selector string) {
	b.t.Helper()
	b.do(func(ctx context.Context, _ *chromedp.Target) (chromedp.Void, error) {
		_, err := chromedp.RunResponse(ctx, click(selector))
		return chromedp.Void{}, err
	})
}

// Horizon's calls depend on Neutron's extensions, and a cloud without OVN lists fewer of those.
func TestHorizon(t *testing.T) {
	for _, network := range []string{"flat", "ovn"} {
		t.Run(network, func(t *testing.T) { useHorizon(t, network) })
	}
}

func useHorizon(t *testing.T, network string) {
	row(t, "Horizon, --network "+network,
		"in Chromium: log in, list instances and networks, resize, confirm, migrate, revert")
	c := startCloud(t, "--network", network, "--set", "resize.same_host=never")
	const name = `<b>db</b> "一" 🚢`
	s := c.admin.Create(name, "1", c.admin.NewImage("raw", []byte("any bytes")), `, "networks": "auto"`)
	s.Settles("ACTIVE")
	horizon, b := startHorizon(t, c), startBrowser(t)
	line := "#instances__row__" + s.ID
	action := func(name string) string { return "#instances__row_" + s.ID + "__action_" + name }
	open := func(page string) {
		b.do(chromedp.Navigate(horizon + page))
		b.sees(line)
	}

	b.do(chromedp.Navigate(horizon+"/auth/login/?next=/project/"),
		chromedp.SendKeys(chromedp.CSS("#id_username"), "admin"),
		chromedp.SendKeys(chromedp.CSS("#id_password"), c.password))
	b.submits("#loginBtn")
	b.sees("#project_usage")
	assert.Contains(t, b.text("#project_usage"), name)
	open("/project/instances/")
	assert.Regexp(t, `(?s)🚢.*image.*10\.88\.0\.\d.*m1\.tiny.*Active.*Running`, b.text(line))
	assert.Contains(t, b.text(line), name)

	b.do(click(line+" .dropdown-toggle"), click(action("resize")),
		click(".modal .themable-select .dropdown-toggle"), click(`.modal a[data-select-value="2"]`))
	b.sees(".modal input[type=submit]")
	b.submits(".modal input[type=submit]")
	s.Settles("VERIFY_RESIZE")
	open("/project/instances/")
	assert.Regexp(t, `(?s)m1\.small.*Confirm or Revert Resize/Migrate`, b.text(line))
	b.submits(action("confirm"))
	s.Settles("ACTIVE")

	open("/admin/instances/")
	from := s.Host()
	b.do(click(line+" .dropdown-toggle"), click(action("migrate")))
	b.submits(".modal-footer .btn-danger, .modal-footer .btn-primary")
	s.Settles("VERIFY_RESIZE")
	assert.NotEqual(t, from, s.Host())
	open("/admin/instances/")
	assert.Contains(t, b.text(line), s.Host())
	b.do(click(line + " .dropdown-toggle"))
	b.submits(action("revert"))
	s.Settles("ACTIVE")
	assert.Equal(t, from, s.Host())

	pages := map[string]string{
		"/project/networks/":               "#networks",
		"/project/instances/" + s.ID + "/": "#instance_details__overview",
		"/admin/hypervisors/":              "#hypervisors",
		"/admin/flavors/":                  "#flavors",
	}
	if network == "ovn" {
		pages["/project/routers/"], pages["/project/security_groups/"] = "#routers", "#security_groups"
		pages["/project/floating_ips/"] = "#floating_ips"
	}
	for page, table := range pages {
		b.do(chromedp.Navigate(horizon + page))
		b.sees(table)
	}
}
