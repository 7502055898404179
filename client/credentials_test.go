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
		AuthURL:        "http://127.0.0.1:8774/identity",
		Username:       "ops",
		Password:       "secret",
		ProjectID:      "0123",
		UserDomainName: "Default",
		Region:         "RegionOne",
	}, got)
}

// inDirectory leaves the test with the given files and no other source of credentials.
func inDirectory(t *testing.T, files map[string]string) {
	dir := t.TempDir()
	t.Chdir(dir)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", "")
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
}

func TestEverySpellingOfOpenStacksGivesTheSameCredentials(t *testing.T) {
	const auth = "auth_url: 'http://keystone/v3', username: ops, project_name: web"
	for name, files := range map[string]map[string]string{
		"secure.yaml": {
			"clouds.yaml": "clouds: {prod: {auth: {" + auth + ", password: old}}}",
			"secure.yaml": "clouds: {prod: {auth: {password: 0123}}}",
		},
		"in two places": {
			".config/openstack/clouds.yml": "clouds: {prod: {auth: {" + auth + "}}}",
			"secure.json":                  `{"clouds": {"prod": {"auth": {"password": "0123"}}}}`,
		},
		"older names": {
			"clouds.yaml": "clouds: {prod: {auth_plugin: password, auth: {auth-url: 'http://keystone/v3', user-name: ops, tenant_name: web, password: 0123}}}",
		},
		"outside auth": {
			"clouds.yaml": "clouds: {prod: {" + auth +
				", password: 0123, auth_type: v3password, token: stale, networks: [{name: lan}]}}",
		},
		"an anchor": {"clouds.yaml": "base: &base {" + auth + "}\nclouds: {prod: {auth: {<<: *base, password: 0123}}}"},
		"a profile": {
			"clouds.yaml":        "clouds: {prod: {profile: ours, auth: {username: ops, project_name: web, password: 0123}}}",
			"clouds-public.yaml": "public-clouds: {ours: {auth: {auth_url: 'http://keystone/v3'}}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			inDirectory(t, files)
			for _, cloud := range []string{"prod", ""} {
				got, err := client.LoadCredentials(cloud)
				require.NoError(t, err)
				assert.Equal(t,
					client.Credentials{AuthURL: "http://keystone/v3", Username: "ops", Password: "0123", ProjectName: "web"}, got)
			}
		})
	}
}

func TestTheRestOfACloudsKeysAreHonouredOrRefused(t *testing.T) {
	const auth = "auth_url: 'http://keystone/v3', username: ops, password: pw"
	inDirectory(t, map[string]string{"clouds.yaml": "clouds:\n" +
		"  lab: {verify: no, interface: internal, regions: [{name: east}], auth: {" +
		auth + ", project_name: web, domain_name: corp}}\n" +
		"  sso: {auth_type: v3oidcpassword, auth: {" + auth +
		"}}\n  root: {auth: {" + auth + ", system_scope: all}}\n  empty:\n"})
	lab, err := client.LoadCredentials("lab")
	require.NoError(t, err)
	assert.True(t, lab.TLS.InsecureSkipVerify)
	assert.Equal(t, []string{"internal", "east", "corp", "corp"}, []string{
		lab.Interface, lab.Region, lab.UserDomainName, lab.ProjectDomainName,
	})
	for cloud, refusal := range map[string]string{
		"sso": "v3oidcpassword", "root": "system_scope", "empty": "no auth.auth_url", "": "OS_AUTH_URL is not set",
	} {
		_, err := client.LoadCredentials(cloud)
		require.ErrorContains(t, err, refusal)
	}
}
