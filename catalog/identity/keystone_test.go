package identity

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

// This test uses a fake Keystone, which can give any answer. The real one is tested in test/compat.
func TestKeystonesAnswersAreCachedAndJudged(t *testing.T) {
	var asked atomic.Int64
	var down atomic.Bool
	keystone := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		token := `{"token": {"user": {"id": "u"}, %s "roles": [{"name": "other"}, {"name": %q}], "expires_at": %q}}`
		const project, never = `"project": {"id": "p"},`, "2999-01-01T00:00:00.000000Z"
		body, known := map[string]string{
			"member":   fmt.Sprintf(token, project, "_member_", never),
			"admin":    fmt.Sprintf(token, project, "Admin", never),
			"system":   fmt.Sprintf(token, "", "admin", never),
			"expiring": fmt.Sprintf(token, project, "reader", time.Now().Format(time.RFC3339)),
			"empty":    "{}",
			"page":     "<html>",
		}[r.Header.Get("X-Subject-Token")]
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else if !known || r.URL.Path != "/v3/auth/tokens" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write([]byte(body))
	}))
	defer keystone.Close()
	k, err := NewKeystone(config.Keystone{
		AuthURL: keystone.URL + "/v3/", TokenCacheTime: config.Duration{Duration: time.Hour},
	})
	require.NoError(t, err)

	for token, roles := range map[string][]string{
		"member": {"member", "reader"}, "admin": {"admin", "member", "reader"}, "system": nil, "expiring": {"reader"},
	} {
		for range 3 {
			caller, err := k.Identify(t.Context(), token)
			require.NoError(t, err)
			assert.Equal(t, roles, caller.Roles, token)
		}
	}
	assert.EqualValues(t, 6, asked.Load(), "once each, but never past a token's expiry")
	for token, kind := range map[string]fault.Kind{
		"": fault.Unauthenticated, "forged": fault.Unauthenticated, "empty": fault.Unavailable, "page": fault.Unavailable,
	} {
		_, err := k.Identify(t.Context(), token)
		assert.Equal(t, kind, fault.From(err).Kind, token)
	}
	assert.True(t, fault.Is(k.CheckProject(t.Context(), "admin", "none"), fault.Invalid))

	down.Store(true)
	_, err = k.Identify(t.Context(), "member")
	require.NoError(t, err)
	_, err = k.Identify(t.Context(), "expiring")
	assert.Equal(t, "Keystone is not answering properly",
		fault.From(err).For(false), "an outage is no 401, and names no address")
}
