package simcloud_test

import (
	"cmp"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	. "github.com/ferry/ferry/test/apitest"
)

func TestApplicationCredentialsHaveRolesExpireAndAreRevoked(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 1, database)
		ann := c.admin.NewTenant("ann", "member")
		path := "/identity/v3/users/" + ann.ID + "/application_credentials"
		create := func(u User, fields string) Reply { return u.Post(path, `{"application_credential": {`+fields+`}}`) }
		logIn := func(id, secret string) (User, Reply) {
			reply := ann.Post("/identity/v3/auth/tokens", JSONf(`{"auth": {"identity": {"methods": ["application_credential"],
				"application_credential": {"id": %s, "secret": %s}}}}`, id, secret))
			return User{T: t, URL: ann.URL, Token: reply.Header.Get("X-Subject-Token")}, reply
		}
		create(ann, `"name": "x", "roles": [{"name": "admin"}]`).Refused(400, `cannot have the role "admin"`)
		create(ann, `"name": "x", "expires_at": "2001-01-01T00:00:00"`).Refused(400, "future")
		create(ann, `"name": "x", "access_rules": [{"path": "/"}]`).Refused(400, "access rules")
		create(c.admin, `"name": "x"`).Want(http.StatusForbidden)

		made := create(ann, `"name": "watch", "roles": [{"name": "reader"}], "expires_at": "2099-01-01T00:00:00"`).
			Want(http.StatusCreated).Part("application_credential")
		id, secret := made.Text("id"), made.Text("secret")
		assert.NotContains(t, string(ann.Get(path).Want(http.StatusOK).Body), secret)
		assert.NotContains(t, string(c.admin.Get("/ferry/v1/audit").Body), secret)
		_, wrong := logIn(id, "guess")
		wrong.Want(http.StatusUnauthorized)
		reader, _ := logIn(id, secret)
		reader.Get("servers").Want(http.StatusOK)
		c.postServer(reader.At("2.84"), "").Want(http.StatusForbidden)
		create(reader, `"name": "child"`).Refused(403, "restricted")
		rescope := JSONf(
			`{"auth": {"identity": {"methods": ["token"], "token": {"id": %s}}, "scope": {"project": {"id": %s}}}}`,
			reader.Token,
			ann.ProjectID,
		)
		assert.GreaterOrEqual(t, ann.Post("/identity/v3/auth/tokens", rescope).Status,
			400, "its token cannot be traded for one with all the user's roles")

		api, err := client.Login(t.Context(), client.Credentials{
			AuthURL:                     ann.URL + "/identity",
			Username:                    "ann",
			ApplicationCredentialName:   "watch",
			ApplicationCredentialSecret: secret,
		})
		require.NoError(t, err)
		assert.Equal(t, client.Project{ID: ann.ProjectID, Name: "ann"}, api.CurrentProject())

		ann.Do(http.MethodDelete, path+"/"+id, "").Want(http.StatusNoContent)
		reader.Get("servers").Want(http.StatusUnauthorized)

		id = create(ann, `"name": "brief", "secret": "mine"`).Text("application_credential/id")
		require.NoError(t, c.backends.DB.Read(t.Context()).
			Exec("UPDATE application_credentials SET expires_at = ?", time.Now().UTC().Add(-time.Minute)).Error)
		_, late := logIn(id, "mine")
		late.Refused(401, "expired")
	})
}

func TestALoginWithNoProjectTakesTheUsersDefault(t *testing.T) {
	c := newCloud(t, 0)
	team := c.admin.NewTenant("team", "member")
	ann := c.admin.NewUser("ann", team.ProjectID, "member")
	logIn := func() *client.Client {
		api, err := client.Login(t.Context(), client.Credentials{
			AuthURL: ann.URL + "/identity", Username: "ann", Password: "pw",
		})
		require.NoError(t, err)
		return api
	}
	_, err := logIn().Flavors(t.Context())
	require.ErrorContains(t, err, "the user has no default one")
	c.admin.Do(http.MethodPatch, "/identity/v3/users/"+ann.ID,
		JSONf(`{"user": {"default_project_id": %s}}`, team.ProjectID)).Want(http.StatusOK)
	assert.Equal(t, "team", logIn().CurrentProject().Name)

	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	response, err := (&http.Client{Jar: jar}).PostForm(ann.URL+"/login", url.Values{"user": {"ann"}, "password": {"pw"}})
	require.NoError(t, err)
	page, err := io.ReadAll(response.Body)
	require.NoError(t, cmp.Or(err, response.Body.Close()))
	assert.Equal(t, http.StatusOK, response.StatusCode)
	assert.Contains(t, string(page), "team", "the dashboard takes it too")
}
