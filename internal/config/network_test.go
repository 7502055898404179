package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNetworksAreCheckedAndWrittenBack(t *testing.T) {
	const lan = `name = "lan", bridge = "br0", cidr = "10.0.0.0/24"`
	for networks, cause := range map[string]string{
		`{name = "a b", bridge = "br0", cidr = "10.0.0.0/24"}`:                 "name must be",
		`{name = "lan", cidr = "10.0.0.0/24"}`:                                 "bridge must be",
		`{name = "lan", bridge = "br0", cidr = "10.0.0.1/24"}`:                 "no host bits",
		`{name = "lan", bridge = "br0", cidr = "10.0.0.0/32"}`:                 "leaves no addresses",
		`{name = "lan", bridge = "br0", cidr = "ten"}`:                         "ferry.toml:2",
		`{` + lan + `, gateway = "10.0.1.1"}`:                                  "gateway must lie in the cidr",
		`{` + lan + `, first = "10.0.0.9", last = "10.0.0.8"}`:                 "leaves no addresses",
		`{` + lan + `}, {name = "wide", bridge = "br0", cidr = "10.0.0.0/16"}`: "overlaps",

		`{` + lan + `}, {` + lan + `}`: `network 2 ("lan"): another network has that name`,
	} {
		_, err := load(t, "[network]\nflat = ["+networks+"]")
		assert.ErrorContains(t, err, cause, networks)
	}

	cfg := Default()
	cfg.Network.Flat = []FlatNetwork{DevNetwork()}
	written, err := cfg.TOML()
	require.NoError(t, err)
	again, err := load(t, string(written))
	require.NoError(t, err)
	assert.Equal(t, cfg.Network, again.Network)
	require.NoError(t, cfg.Override("network.flat=[{"+lan+"}]"))
	assert.Equal(t, []any{1, "lan", false}, []any{
		len(cfg.Network.Flat), cfg.Network.Flat[0].Name, cfg.Network.Flat[0].Gateway.IsValid(),
	})
}

func TestTheSettingsOfOVNAreChecked(t *testing.T) {
	for setting, cause := range map[string]string{
		`ovn_nb_connection = "192.0.2.1:6641"`:      "must look like ssl:HOST:PORT",
		`ovn_nb_connection = "ssl:192.0.2.1"`:       "must look like",
		`ovn_nb_connection = "tcp:192.0.2.1:6641,"`: `"" must look like`,
		`ovn_nb_private_key = "key.pem"`:            "must be set together",
		`ovn_repair_interval = "0s"`:                "ovn_repair_interval must be longer",
		`global_physnet_mtu = 600`:                  "from 634 to 65535",
	} {
		_, err := load(t, "[network]\n"+setting)
		assert.ErrorContains(t, err, cause, setting)
	}
	for _, good := range []string{"sim", "unix:/run/ovn/nb.sock", "ssl:nb1.example:6641, ssl:[2001:db8::1]:6641"} {
		_, err := load(t, "[network]\novn_nb_connection = '"+good+"'")
		assert.NoError(t, err, good)
	}
}
