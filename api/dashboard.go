package api

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"

	"github.com/ferry/ferry/catalog/remote"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/dashboard"
	"github.com/ferry/ferry/internal/config"
)

// inProcessHost stands for this process in the dashboard's requests. No name under .invalid resolves.
const inProcessHost = "api.invalid"

// newDashboard connects the dashboard to the API without a socket, so that neither a proxy nor a
// request's Host header decides where a user's token goes.
func newDashboard(
	ctx context.Context, cfg config.Config, api http.Handler, log *slog.Logger,
) (*dashboard.Dashboard, error) {
	const origin = "http://" + inProcessHost
	authURL := origin + "/identity/v3"
	var keystone *remote.Service
	if cfg.Keystone.AuthURL != "" {
		var err error
		keystone, err = remote.New("Keystone", cfg.Keystone.AuthURL, "/v3", cfg.Keystone.CAFile)
		if err != nil {
			return nil, err
		}
		authURL = keystone.URL
	}
	return dashboard.New(dashboard.Options{
		Site: func(visitor *http.Request) client.Site {
			return client.Site{AuthURL: authURL, Origin: origin, HTTP: &http.Client{
				Transport:     inProcessTransport{api, keystone, visitor.RemoteAddr},
				CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			}}
		},
		PublicURL: cfg.API.PublicURL, Stopping: ctx.Done(), Log: log,
	})
}

// inProcessTransport calls the API's handler directly. It passes on the visitor's address, because the audit
// log and the limit on wrong passwords depend on it.
type inProcessTransport struct {
	api        http.Handler
	keystone   *remote.Service
	remoteAddr string
}

func (t inProcessTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Host != inProcessHost && t.keystone != nil {
		return t.keystone.Do(r)
	}
	r = r.Clone(r.Context())
	r.RemoteAddr = t.remoteAddr
	if r.Body == nil {
		r.Body = http.NoBody
	}
	reply := &bufferedReply{header: http.Header{}, status: http.StatusOK}
	t.api.ServeHTTP(reply, r)
	return &http.Response{
		StatusCode: reply.status, Header: reply.header, Body: io.NopCloser(reply), Request: r,
	}, r.Body.Close()
}

type bufferedReply struct {
	bytes.Buffer
	header http.Header
	status int
}

func (b *bufferedReply) Header() http.Header    { return b.header }
func (b *bufferedReply) WriteHeader(status int) { b.status = status }
