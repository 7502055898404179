package configdrive

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// The keys are those that Nova writes for a server with a key, metadata, a password and one static address.
func TestEachFileHasNovasKeys(t *testing.T) {
	m := vm.Machine{Name: "db1", Seed: &vm.Seed{
		Hostname:  "db1",
		Zone:      "zone2",
		ProjectID: "p",
		KeyName:   "k",
		PublicKey: "ssh-ed25519 AAAA",
		AdminPass: "pw",
		UserData:  "aGk=",
		Metadata:  map[string]string{"a": "b"},
	}}
	m.Hardware.NICs = []vm.NIC{
		{MAC: "52:54:00:00:00:01", Address: netip.MustParsePrefix("10.0.0.5/24"), Gateway: netip.MustParseAddr("10.0.0.1")},
	}
	files, err := Files("6f1c2a9e-3d54-4b7a-9c01-5e8d7f20b4a3", m)
	require.NoError(t, err)
	object := func(text []byte) (fields map[string]json.RawMessage) {
		require.NoError(t, json.Unmarshal(text, &fields))
		return fields
	}
	keys := func(text []byte) string { return strings.Join(slices.Sorted(maps.Keys(object(text))), " ") }
	for path, want := range map[string]string{
		"openstack/2012-08-10/meta_data.json": "admin_pass availability_zone hostname keys launch_index meta name public_keys uuid",
		"openstack/latest/meta_data.json":     "admin_pass availability_zone dedicated_cpus devices hostname keys launch_index meta name project_id public_keys random_seed uuid",
		"openstack/latest/network_data.json":  "links networks services",
		"openstack/latest/vendor_data.json":   "",
		"openstack/latest/vendor_data2.json":  "static",
		"ec2/latest/meta-data.json": "ami-id ami-launch-index ami-manifest-path block-device-mapping hostname instance-action instance-id instance-type " +
			"local-hostname local-ipv4 placement public-hostname public-ipv4 public-keys reservation-id security-groups",
	} {
		assert.Equal(t, want, keys(files[path]), path)
	}
	assert.JSONEq(t, `"zone2"`, string(object(files["openstack/2018-08-27/meta_data.json"])["availability_zone"]))
	var network struct{ Links, Networks []json.RawMessage }
	require.NoError(t, json.Unmarshal(files["openstack/latest/network_data.json"], &network))
	assert.Equal(t, "ethernet_mac_address id mtu type vif_id", keys(network.Links[0]))
	assert.Equal(t, "id ip_address link netmask network_id routes services type", keys(network.Networks[0]))
	assert.Equal(t, []string{"hi", "hi"}, []string{
		string(files["openstack/latest/user_data"]), string(files["ec2/2009-04-04/user-data"]),
	})
}
