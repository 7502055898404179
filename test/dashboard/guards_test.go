package dashboard_test

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type reply struct {
	status int
	header http.Header
}

// send makes one request and follows no redirect. headers alternates names and values.
func (s session) send(method, path string, form url.Values, headers ...string) reply {
	request, err := http.NewRequest(method, s.cloud.URL+path, strings.NewReader(form.Encode()))
	require.NoError(s.T, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	require.NoError(s.T, err)
	require.NoError(s.T, response.Body.Close())
	return reply{response.StatusCode, response.Header}
}

func (s session) guards() {
	t := s.T
	assert.Equal(t, "application/json",
		s.send(http.MethodGet, "/", nil, "Accept", "application/json").header.Get("Content-Type"))
	assert.Equal(t, "/login?next=%2F", s.send(http.MethodGet, "/", nil).header.Get("Location"))
	policy := s.send(http.MethodGet, "/login", nil).header.Get("Content-Security-Policy")
	assert.Contains(t, policy, "default-src 'none'")
	assert.NotContains(t, policy, "unsafe")

	login := s.send(http.MethodPost, "/login", url.Values{
		"user": {"ann"}, "password": {"pw"}, "next": {"//elsewhere.invalid"},
	})
	assert.Equal(t, "/", login.header.Get("Location"))
	cookie, attributes, _ := strings.Cut(login.header.Get("Set-Cookie"), "; ")
	assert.Equal(t, "Path=/; HttpOnly; SameSite=Lax", attributes)

	remove := url.Values{"do": {"delete"}}
	assert.Equal(t, http.StatusForbidden,
		s.send(http.MethodPost, "/servers/"+s.odd.ID, remove, "Cookie", cookie, "Sec-Fetch-Site", "same-site").status)
	assert.Equal(t, http.StatusOK,
		s.send(http.MethodGet, "/servers/"+s.odd.ID+"?do=delete", nil, "Cookie", cookie).status)
	assert.Equal(t, http.StatusNotFound, s.send(http.MethodPost, "/servers/"+s.db.ID, remove, "Cookie", cookie).status)
	assert.Equal(t, http.StatusForbidden,
		s.send(http.MethodPost, "/servers/"+s.odd.ID+"/migrate", url.Values{"do": {"migrate"}}, "Cookie", cookie).status)
	assert.Equal(t, http.StatusBadRequest, s.send(http.MethodGet, "/servers?q=%zz", nil, "Cookie", cookie).status)
	assert.Equal(t, "create", latestAction(s.odd), "nothing was done to it")

	s.send(http.MethodPost, "/logout", nil, "Cookie", cookie)
	assert.Equal(t, http.StatusSeeOther,
		s.send(http.MethodGet, "/servers", nil, "Cookie", cookie).status, "the token is revoked")
}
