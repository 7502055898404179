package rig

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/test/apitest"
)

const waitTimeout = 2 * time.Minute

// Browser is one tab. Its methods wait for what they need, and fail T if that never comes.
type Browser struct {
	T   *testing.T
	tab context.Context
}

// NewBrowser runs Chromium until the test ends. It can reach nothing but loopback.
func NewBrowser(t *testing.T) Browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.NoSandbox, chromedp.DisableGPU,
		chromedp.WindowSize(1200, 800), chromedp.WSURLReadTimeout(waitTimeout), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("force-prefers-reduced-motion", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	tab, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(func() { _ = chromedp.Cancel(tab); closeTab(); stop() })
	require.NoError(t, chromedp.Do(tab, chromedp.Navigate("about:blank")))
	return Browser{t, tab}
}

// Run runs a chromedp action in the tab and returns its result.
func Run[T any](b Browser, action chromedp.Action[T]) T {
	b.T.Helper()
	ctx, cancel := context.WithTimeout(b.tab, waitTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(b.T, err)
	return result
}

// Open loads a page.
func (b Browser) Open(url string) {
	b.T.Helper()
	Run(b, chromedp.Navigate(url))
}

// Until waits for a JavaScript expression to be true, even across a navigation. The arguments are inserted as
// JSON.
func (b Browser) Until(format string, args ...any) {
	b.T.Helper()
	expression := apitest.JSONf(format, args...)
	ctx, cancel := context.WithTimeout(b.tab, waitTimeout)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		holds, _ := chromedp.Run(ctx,
			chromedp.Evaluate[bool](`document.readyState == "complete" && Boolean(`+expression+")"))
		if holds {
			return
		}
	}
	require.FailNow(b.T, "never true: "+expression, b.Text("body"))
}

// Sees waits until an element shows a text.
func (b Browser) Sees(selector, text string) {
	b.T.Helper()
	b.Until(`document.querySelector(%s).innerText.includes(%s)`, selector, text)
}

// Text returns the present text of the elements that match, one per line.
func (b Browser) Text(selector string) string {
	b.T.Helper()
	return strings.Join(Run(b,
		chromedp.Evaluate[[]string](apitest.JSONf(`[...document.querySelectorAll(%s)].map(e => e.innerText)`, selector))),
		"\n")
}

// Click waits until an element is visible and enabled, and clicks it. One script both finds and clicks the
// element, because a live update could otherwise change the page in between.
func (b Browser) Click(selector string) {
	b.T.Helper()
	b.Until(`(e => e.checkVisibility() && !e.disabled && (e.click(), true))(document.querySelector(%s))`, selector)
}

// Follow clicks a link or a form's button, and waits for the next page.
func (b Browser) Follow(selector string) {
	b.T.Helper()
	b.Until(`window.left = true`)
	// The click is deferred until the script has returned, because the navigation could discard its result.
	b.Until(`(e => e.checkVisibility() && !e.disabled && setTimeout(() => e.click()))(document.querySelector(%s))`,
		selector)
	b.Until(`!window.left`)
}

// Fill gives a form's field a value.
func (b Browser) Fill(name, value string) {
	b.T.Helper()
	b.Until(
		`(e => (e.value = %[2]s, e.dispatchEvent(new Event("input", {bubbles: true})), e.value == %[2]s))(document.getElementsByName(%[1]s)[0])`,
		name,
		value,
	)
}

// Login fills in the login form that is shown, and submits it with the keyboard.
func (b Browser) Login(user, password string) {
	b.T.Helper()
	b.Until(`document.activeElement.name == "user"`)
	b.Fill("user", user)
	b.Until(`window.left = true`)
	Run(b, chromedp.KeyEvent("\t"+password+"\r"))
	b.Until(`!window.left`)
}
