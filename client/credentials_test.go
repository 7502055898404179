package client_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
)

func TestCloudsYAMLIsReadAsPeopleSaveIt(t *testing.T) {
	const clouds = `# The password is left out here.
clouds:
  prod:
    auth:
      auth_url: http://127.0.0.1:8774/identity
      username: "ops"
      project_id: 0123
      user_domain_name: Default
    regions:
    - RegionOne
    - RegionTwo
    interface: public
    identity_api_version: 3
`
	path := filepath.Join(t.TempDir(), "clouds.yaml")
	require.NoError(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(clouds, "\n", "\r\n")), 0o600))
	t.Setenv("OS_CLIENT_CONFIG_FILE", path)
	t.Setenv("OS_CLOUD", "prod")
	for _, unset := range []string{"OS_PASSWORD", "OS_REGION_NAME", "OS_CACERT"} {
		t.Setenv(unset, "")
	}
	_, err := client.LoadCredentials("")
	require.ErrorContains(t, err, `cloud "prod" has no auth.password`)
	require.ErrorIs(t, err, client.ErrNoPassword)
	_, err = client.LoadCredentials("test")
	require.ErrorContains(t, err, `has no cloud "test"; it has: prod`)

	t.Setenv("OS_PASSWORD", "secret\r")
	got, err := client.LoadCredentials("")
	require.NoError(t, err)
	assert.Equal(t, client.Credentials{
		AuthURL: "http://127.0.0.1:8774/identity", Username: "ops", Password: "secret", ProjectID: "0123", UserDomainName: "Default", Region: "RegionOne",
	}, got)
}
