package simcloud_test

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"strings"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt"
)

var lanID = networks.FlatID("lan")

func (h hookedHypervisor) PlugNIC(ctx context.Context, d virt.Definition, mac string) (at vm.DeviceAddress, err error) {
	err = h.before("PlugNIC", func() (err error) { at, err = h.Hypervisor.PlugNIC(ctx, d, mac); return err })
	return at, err
}

func (h hookedHypervisor) UnplugNIC(ctx context.Context, d virt.Definition, mac string) error {
	return h.before("UnplugNIC", func() error { return h.Hypervisor.UnplugNIC(ctx, d, mac) })
}

// withhold returns once the database knows that a host does not make an offer, or with "" that it makes all.
func (c *cloud) withhold(host string, offer hosttrait.Trait) {
	was := c.hosts[host].withheld.Swap(&offer)
	c.stops[host]()
	c.startAgent(host)
	Until(c.t, host+" has reported", func() bool {
		row, err := hosts.Get(c.backends.DB.Read(c.t.Context()), host)
		return err == nil && !row.Facts.Has(offer) && (was == nil || *was == "" || row.Facts.Has(*was))
	})
}

// onDrive returns a file of the config drive that a server's guest has.
func (c *cloud) onDrive(s Server, name string) Reply {
	content, err := os.ReadFile(c.ownFile(s, "config*.img"))
	require.NoError(c.t, err)
	var files map[string][]byte
	require.NoError(c.t, json.Unmarshal(content, &files))
	reply := s.Show()
	reply.Body = files["openstack/latest/"+name]
	return reply
}

// addressesOf lists a server's addresses on a network, each with its type.
func addressesOf(s Server, network string) (addresses []string) {
	shown := s.Show().Part("addresses")
	if !shown.Has(network) {
		return nil
	}
	types := shown.Each(network, "OS-EXT-IPS:type")
	for i, address := range shown.Each(network, "addr") {
		addresses = append(addresses, types[i]+" "+address)
	}
	return addresses
}

// inBackground sends a request whose answer waits for its operation, and returns once that has been stored.
func (c *cloud) inBackground(s Server, path, body string) {
	before := s.Latest().Text("request_id")
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodPost, s.URL+path, strings.NewReader(body))
	require.NoError(c.t, err)
	request.Header = http.Header{"X-Auth-Token": {s.Token}, "Content-Type": {"application/json"}}
	go func() {
		if response, err := http.DefaultClient.Do(request); err == nil {
			_ = response.Body.Close()
		}
	}()
	Until(c.t, "the request is admitted", func() bool { return s.Latest().Text("request_id") != before })
}

var interfaceScenarios = []scenario{
	{"attach an interface", func(c *cloud) func() {
		s := c.create(c.image)
		return func() { c.inBackground(s, "/compute/v2.1/servers/"+s.ID+"/os-interface", "{}") }
	}},
	{"detach an interface", func(c *cloud) func() {
		s := c.bootOn("host1", "small", `, "networks": "auto"`)
		port := s.Interfaces("port_id")[0]
		return func() { s.AskToUnplug(port).Want(http.StatusAccepted) }
	}},
	{"switch an interface", func(c *cloud) func() {
		require.NoError(c.t, c.backends.DB.Tx(c.t.Context(), func(tx *gorm.DB) error {
			return tx.Exec("UPDATE networks SET bridge = 'br0', physical_network = ''").Error
		}))
		s := c.bootOn("host1", "small", `, "networks": "auto"`)
		port := c.admin.Convert("lan", "wire", 0).Want(http.StatusOK).Text("conversion/bridged/0/port_id")
		return func() { c.inBackground(s, "/ferry/v1/servers/"+s.ID+"/ports/"+port+"/switch", "") }
	}},
}
