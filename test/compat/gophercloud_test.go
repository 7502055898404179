//go:build compat

package compat_test

import (
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	gopherstack "github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/instanceactions"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGophercloud(t *testing.T) {
	row(t, "gophercloud v2", "create, resize, confirm, migrate, revert and delete, with no microversion and at 2.93")
	c, ctx := startCloud(t, "--set", "resize.same_host=never"), t.Context()
	image := c.admin.NewImage("raw", []byte("any bytes"))
	provider, err := gopherstack.AuthenticatedClient(ctx, gophercloud.AuthOptions{
		IdentityEndpoint: c.url + "/identity/v3",
		Username:         "admin",
		Password:         c.password,
		DomainName:       "Default",
		TenantName:       "admin",
	})
	require.NoError(t, err)
	for _, version := range []string{"", "2.93"} {
		compute, err := gopherstack.NewComputeV2(provider, gophercloud.EndpointOpts{Region: "RegionOne"})
		require.NoError(t, err)
		compute.Microversion = version
		options := servers.CreateOpts{Name: "db1", FlavorRef: "1", ImageRef: image}
		if version != "" {
			options.Networks = "auto"
		}
		created, err := servers.Create(ctx, compute, options, nil).Extract()
		require.NoError(t, err)
		id := created.ID
		becomes := func(status string, err error) *servers.Server {
			t.Helper()
			require.NoError(t, err)
			require.NoError(t, servers.WaitForStatus(ctx, compute, id, status))
			server, err := servers.Get(ctx, compute, id).Extract()
			require.NoError(t, err)
			return server
		}
		built := becomes("ACTIVE", nil)
		becomes("VERIFY_RESIZE", servers.Resize(ctx, compute, id, servers.ResizeOpts{FlavorRef: "2"}).ExtractErr())
		resized := becomes("ACTIVE", servers.ConfirmResize(ctx, compute, id).ExtractErr())
		assert.NotEqual(t, built.Flavor, resized.Flavor)
		moved := becomes("VERIFY_RESIZE", servers.Migrate(ctx, compute, id).ExtractErr())
		assert.NotEqual(t, resized.Host, moved.Host)
		reverted := becomes("ACTIVE", servers.RevertResize(ctx, compute, id).ExtractErr())
		assert.Equal(t, resized.Host, reverted.Host)
		assert.Equal(t, resized.Flavor, reverted.Flavor)
		assert.Len(t, built.Addresses, 1)
		assert.Equal(t, built.Addresses, reverted.Addresses)

		pages, err := instanceactions.List(compute, id, nil).AllPages(ctx)
		require.NoError(t, err)
		actions, err := instanceactions.ExtractInstanceActions(pages)
		require.NoError(t, err)
		require.Len(t, actions, 5)
		assert.Equal(t, "revertResize", actions[0].Action)
		require.NoError(t, servers.Delete(ctx, compute, id).ExtractErr())
	}
}
