//go:build hosts

package hosts_test

import (
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/test/apitest"
)

// withSpecs gives the flavors extra specs until the test ends.
func (c *cloud) withSpecs(specs map[string]string) {
	for _, flavor := range []client.Flavor{before, after} {
		c.openstack("POST", "flavors/"+flavor.ID+"/os-extra_specs", apitest.JSONf(`{"extra_specs": %s}`, specs))
		c.t.Cleanup(func() {
			for key := range specs {
				c.openstack("DELETE", "flavors/"+flavor.ID+"/os-extra_specs/"+key, "")
			}
		})
	}
}

// openstack makes a request of the Compute API for which package client has no method.
func (c *cloud) openstack(method, path, body string) {
	c.t.Helper()
	transport, err := certs.Transport(os.Getenv("OS_CACERT"))
	require.NoError(c.t, err)
	credentials, err := client.LoadCredentials("")
	require.NoError(c.t, err)
	identity := client.Site{AuthURL: credentials.AuthURL, HTTP: &http.Client{Transport: transport}}
	token, err := identity.Login(ctx, credentials)
	require.NoError(c.t, err)
	origin, _, _ := strings.Cut(credentials.AuthURL, "/identity")
	request, err := http.NewRequest(method, origin+"/compute/v2.1/"+path, strings.NewReader(body))
	require.NoError(c.t, err)
	request.Header = http.Header{"X-Auth-Token": {token}, "Content-Type": {"application/json"}}
	response, err := identity.HTTP.Do(request)
	require.NoError(c.t, err)
	require.NoError(c.t, response.Body.Close())
	require.Equal(c.t, http.StatusOK, response.StatusCode, path)
}

func TestATPMAndRateLimitsFollowAConfinedGuest(t *testing.T) {
	c := onLocalDisks(t)
	c.withSpecs(map[string]string{
		"hw:tpm_version":             "2.0",
		"quota:vif_inbound_average":  "1000",
		"quota:vif_outbound_average": "500",
		"hw_rng:allowed":             "true",
	})
	s := c.boot(c.host1)
	resets := func() int {
		found := regexp.MustCompile(`TPM resets=(\d+)`).FindStringSubmatch(s.console())
		require.NotNil(t, found, s.console())
		n, _ := strconv.Atoi(found[1])
		return n
	}
	first := resets()
	holds := func(host *machine) {
		assert.Equal(t, first+1, resets())
		assert.Contains(t, s.console(), "rng=1")
		tap := s.domain(host).Devices.Interfaces[0].Target.Dev
		assert.Regexp(t, `(?s)htb .*rate 8Mbit.*police .*rate 4Mbit`,
			host.run("tc class show dev "+tap+"; tc filter show dev "+tap+" ingress"))
	}
	s.resize(c.host2)
	s.booted(2, after)
	holds(c.host2)
	s.revert()
	s.booted(2, before)
	holds(c.host1)
	s.settledOn(c.host1)
}
