// Package dashboard serves Ferry's web pages. It reaches the cloud only through package client, with
// the visitor's own token, and keeps no state. Not for import by other programs.
package dashboard

import (
	"embed"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/share"
)

const (
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
	maxFormBytes = 64 << 10
	// maxFleetFormBytes leaves room for a script whose every byte is escaped.
	maxFleetFormBytes = 4 << 20
	anyOtherPath      = "/"
)

//go:embed assets templates
var files embed.FS

// Options configure a dashboard.
type Options struct {
	// Site returns the cloud's endpoints and an HTTP client that calls them on a visitor's behalf.
	Site func(visitor *http.Request) client.Site
	// PublicURL is where browsers find the dashboard, if that is behind a proxy.
	PublicURL string
	// Stopping ends the event streams when it is closed.
	Stopping <-chan struct{}
	Log      *slog.Logger
}

// Dashboard is the handler of all the pages.
type Dashboard struct {
	options Options
	routes  *http.ServeMux
	guard   *http.CrossOriginProtection
	https   bool
	streams share.Slots
}

// New returns a dashboard.
func New(options Options) (*Dashboard, error) {
	d := &Dashboard{
		options: options,
		routes:  http.NewServeMux(),
		guard:   http.NewCrossOriginProtection(),
		streams: share.Slots{Total: maxStreams, Each: maxStreamsPerUser},
	}
	if options.PublicURL != "" {
		public, err := url.Parse(options.PublicURL)
		if err == nil {
			d.https, err = public.Scheme == "https", d.guard.AddTrustedOrigin(public.Scheme+"://"+public.Host)
		}
		if err != nil {
			return nil, fmt.Errorf("api.public_url: %w", err)
		}
	}
	for _, p := range pages {
		d.routes.HandleFunc("GET "+p.path, func(w http.ResponseWriter, r *http.Request) { d.serve(w, r, p) })
		if p.actions != nil {
			d.routes.HandleFunc("POST "+p.path, func(w http.ResponseWriter, r *http.Request) { d.serve(w, r, p) })
		}
	}
	d.routes.HandleFunc("GET /login", func(w http.ResponseWriter, r *http.Request) { d.showLogin(w, r, nil) })
	d.routes.HandleFunc("POST /login", d.login)
	d.routes.HandleFunc("POST /logout", d.logout)
	d.routes.HandleFunc("GET /assets/{name}", serveAsset)
	d.routes.HandleFunc(anyOtherPath, func(w http.ResponseWriter, r *http.Request) { d.serve(w, r, missingPage) })
	return d, nil
}

// Wants reports whether the dashboard should serve a request that no API has matched. It declines one that
// asks for JSON rather than HTML.
func (d *Dashboard) Wants(r *http.Request) bool {
	accept := r.Header.Get("Accept")
	if strings.Contains(accept, "text/html") {
		return true
	}
	_, pattern := d.routes.Handler(r)
	return pattern != anyOtherPath && pattern != "" &&
		!strings.Contains(accept, "json") && r.Header.Get("X-Auth-Token") == ""
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("Referrer-Policy", "same-origin")
	w.Header().Set("Cache-Control", "no-store")
	d.guard.Handler(d.routes).ServeHTTP(w, r)
}
