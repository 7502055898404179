package simcloud_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	. "github.com/ferry/ferry/test/apitest"
)

// backdate stands in for waiting.
func (c *cloud) backdate(table, column string, by time.Duration) {
	require.NoError(c.t, c.backends.DB.Tx(c.t.Context(), func(tx *gorm.DB) error {
		return tx.Table(table).Where("1 = 1").Update(column, db.Now().Add(-by)).Error
	}))
}

func TestWrongPasswordsAreSlowed(t *testing.T) {
	c := newCloud(t, 0)
	ann := c.admin.NewTenant("ann", "member")
	for _, name := range []string{"ann", "nobody"} {
		for range 5 {
			loginAs(ann, name, "guess").Want(http.StatusUnauthorized)
		}
	}
	// With the last failures put in the future, no wait can run out during the test.
	c.backdate("login_failures", "failed_at", -time.Hour)
	c.restartAPI()
	for _, name := range []string{"ann", "nobody"} {
		assert.NotEmpty(t, loginAs(ann, name, "pw").Refused(429, "too many wrong passwords").Header.Get("Retry-After"))
	}
	loginAs(ann, "admin", "pw").Want(http.StatusCreated)
	ann.Get("servers").Want(http.StatusOK)

	c.backdate("login_failures", "failed_at", 2*time.Second)
	loginAs(ann, "ann", "pw").Want(http.StatusCreated)
	loginAs(ann, "ann", "guess").Want(http.StatusUnauthorized)
	loginAs(ann, "ann", "pw").Want(http.StatusCreated)
}

func TestTokensEnd(t *testing.T) {
	c := newCloud(t, 0)
	ann := c.admin.NewTenant("ann", "member")
	rescope := func(token, scope string) Reply {
		return ann.Post("/identity/v3/auth/tokens",
			JSONf(`{"auth": {"identity": {"methods": ["token"], "token": {"id": %s}}, "scope": `, token)+scope+"}}")
	}
	first := ann.With("X-Subject-Token: " + ann.Token).Get("/identity/v3/auth/tokens")
	unscoped := rescope(ann.Token, `"unscoped"`).Want(http.StatusCreated)
	assert.Equal(t, first.Text("token/expires_at"), unscoped.Text("token/expires_at"), "rescoping buys no time")
	bare := User{T: t, URL: ann.URL, Token: unscoped.Header.Get("X-Subject-Token")}
	bare.Get("servers").Want(http.StatusForbidden)
	assert.Equal(t, []string{"ann"}, bare.Get("/identity/v3/auth/projects").Each("projects", "name"))
	rescope(bare.Token, `{"project": {"name": "admin"}}`).Refused(401, "no role in that project")
	rescope(bare.Token, `{"system": {"all": true}}`).Refused(401, "only to a project")

	change := func(from string) Reply {
		return ann.Post("/identity/v3/users/"+ann.ID+"/password",
			JSONf(`{"user": {"original_password": %s, "password": "new"}}`, from))
	}
	change("guess").Want(http.StatusUnauthorized)
	change("pw").Want(http.StatusNoContent)
	bare.Get("/identity/v3/auth/projects").Want(http.StatusUnauthorized)
	ann = Login(t, ann.URL, "ann", "new")
	stored, err := db.One[accountdb.User](c.backends.DB.Read(t.Context()).Where("id = ?", ann.ID), db.ErrNoRow)
	require.NoError(t, err)
	assert.Regexp(t, `^\$2a\$04\$`, stored.PasswordHash, "bcrypt, at the cost that the setting gives")

	c.admin.Do(http.MethodPatch, "/identity/v3/projects/"+ann.ProjectID, `{"project": {"enabled": false}}`).
		Want(http.StatusOK)
	ann.Get("servers").Want(http.StatusUnauthorized)
	c.backdate("tokens", "expires_at", time.Second)
	c.admin.Get("servers").Want(http.StatusUnauthorized)
}
