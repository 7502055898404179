package simcloud_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/txtar"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/fleet/store"
	domain "github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/archive"
	"github.com/ferry/ferry/test/services"
)

const fieldsName, networksName = "message-fields", "network-answers"

func TestWhatEachReleaseStoredOpensAndItsMoveReverts(t *testing.T) {
	t.Parallel()
	for engine, newDatabase := range services.Engines(t) {
		for name, stored := range archive.All(t, engine) {
			t.Run(name, func(t *testing.T) {
				settings := []string{sixAddresses, "database.connection=" + newDatabase(t)}
				hasNetworks := slices.ContainsFunc(stored.Files, func(f txtar.File) bool { return f.Name == networksName })
				if hasNetworks {
					settings = append(settings, SimulatedOVN)
				}
				c := emptyCloud(t, settings...)
				stored.Unpack(t, c.dir, c.backends.DB)
				_, err := schema.Migrate(t.Context(), c.backends.DB)
				require.NoError(t, err)
				c.start(2)
				s := Server{User: c.admin, ID: c.admin.Get("servers").Text("servers/0/id")}
				Until(t, "the hosts answer", func() bool { return c.runDoctor(`{}`).Text("findings") == "[]" })
				assert.Equal(t, "done", s.Settles("VERIFY_RESIZE").Text("state"))

				if hasNetworks {
					c.showsStoredNetworks()
				}
				assert.Equal(t, s.Interfaces("port_id"), c.admin.Find("port", "fixed_ips=ip_address=10.0.0.1", "id"))

				s.Does(Revert, "ACTIVE")
				c.isOnlyOn(s, "host1", true)
				assert.Contains(t, s.Console(), "ram_mib=512\ndisk_mib=1024\nearlier_writes=2")
				assert.Equal(t, "10.0.0.1", s.Show().Text("addresses/lan/0/addr"))
				s.Does(Migrate, "VERIFY_RESIZE")
				c.admin.Boot("small", s.Show().Text("image/id"))

				// The minions are accepted under their stored keys, and trust only the master's stored key.
				c.startMinions(nil)
				assert.Equal(t, "stored", c.runStoredScript())
			})
		}
	}
}

// Agents of the last release still send and read the fields that it had.
func TestMessagesKeepTheFieldsOfEachRelease(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c, engine := newCloud(t, 0, sixAddresses, SimulatedOVN, database), filepath.Base(t.Name())
		fields := c.resizeAndRecordFields()
		if archive.NameToWrite() != "" {
			c.startMinions(map[string]string{"hook": "printf stored"})
			c.runStoredScript()
			answers := c.makeNetworksToStore()
			for _, stop := range c.stops {
				stop()
			}
			stored := archive.Pack(t, c.dir, c.backends.DB, func(string) bool { return false })
			stored.Add(fieldsName, []byte(strings.Join(fields, "\n")))
			stored.Add(networksName, answers)
			stored.Save(t, engine)
		}
		for name, stored := range archive.All(t, engine) {
			at := slices.IndexFunc(stored.Files, func(f txtar.File) bool { return f.Name == fieldsName })
			assert.Subset(t, fields, strings.Fields(string(stored.Files[at].Data)), name)
		}
	})
}

// makeNetworksToStore makes one of each of Neutron's resources. It returns a line with the path and the answer of each.
func (c *cloud) makeNetworksToStore() (answers []byte) {
	public := c.admin.Make("network",
		`"router:external": true, "provider:network_type": "vlan", "provider:physical_network": "wire", `+
			`"provider:segmentation_id": 7`)
	outside := public.NewSubnet("203.0.113.0/24", "")
	network, subnet := c.admin.NewNetwork("team", "192.168.0.0/24")
	subnet.Set(`"dns_nameservers": ["192.0.2.53"], ` +
		`"host_routes": [{"destination": "198.51.100.0/24", "nexthop": "192.168.0.9"}]`)
	group := c.admin.Make("security_group", `"name": "web"`)
	c.admin.Make("security_group_rule", JSONf(`"security_group_id": %s, "remote_group_id": %s, "direction": "ingress", `+
		`"protocol": "tcp", "port_range_min": 80, "port_range_max": 90`, group.ID, group.ID))
	port := network.NewPort(
		JSONf(`, "security_groups": [%s], "allowed_address_pairs": [{"ip_address": "192.168.0.200"}], `+
			`"extra_dhcp_opts": [{"opt_name": "bootfile-name", "opt_value": "boot"}]`, group.ID),
	)
	router := c.admin.Make("router", JSONf(`"external_gateway_info": {"network_id": %s}`, public.ID))
	c.admin.Do(http.MethodPut, router.Path()+"/add_router_interface", JSONf(`{"subnet_id": %s}`, subnet.ID)).
		Want(http.StatusOK)
	floating := c.admin.Make("floatingip", JSONf(`"floating_network_id": %s, "port_id": %s`, public.ID, port.ID))
	c.waitUntilOVNKnows()
	for _, r := range []Resource{public, outside, network, subnet, group, port, router, floating} {
		answers = fmt.Appendf(answers, "%s %s\n", r.Path(), bytes.TrimSpace(c.admin.Get(r.Path()).Want(http.StatusOK).Body))
	}
	return answers
}

func (c *cloud) waitUntilOVNKnows() {
	Until(c.t, "no change waits", func() bool {
		waiting, err := db.Exists[networkdb.Change](c.backends.DB.Read(c.t.Context()))
		return err == nil && !waiting
	})
}

// showsStoredNetworks checks that each resource has all the attributes that the release which stored it showed.
func (c *cloud) showsStoredNetworks() {
	answers, err := os.ReadFile(filepath.Join(c.dir, networksName))
	require.NoError(c.t, err)
	for line := range strings.Lines(string(answers)) {
		path, answer, _ := strings.Cut(line, " ")
		var then, now map[string]map[string]any
		require.NoError(c.t, json.Unmarshal([]byte(answer), &then))
		require.NoError(c.t, json.Unmarshal(c.admin.Get(path).Want(http.StatusOK).Body, &now))
		for kind := range then {
			assert.Subset(c.t, now[kind], then[kind], path)
		}
	}
}

func (c *cloud) runStoredScript() (output string) {
	fleet, ctx := store.New(c.backends.DB, c.cfg), c.t.Context()
	job, err := fleet.Submit(ctx, domain.Caller{}, store.Spec{
		Target: "host1", Function: "script.run", Args: [][]byte{[]byte("hook")},
	})
	require.NoError(c.t, err)
	Until(c.t, "the script has run", func() bool {
		progress, err := fleet.Follow(ctx, job.Job.UUID, 0, 0)
		require.NoError(c.t, err)
		output = string(progress.Targets[0].Stdout)
		return progress.Targets[0].Status.Final()
	})
	return output
}

// resizeAndRecordFields resizes a server up to VERIFY_RESIZE, and lists the fields of the messages that were
// sent on the way.
func (c *cloud) resizeAndRecordFields() []string {
	var mu sync.Mutex
	fields, topics := map[string]bool{}, map[string]string{}
	c.link.intercept.Store(new(func(body []byte, deliver func()) {
		defer deliver()
		var message struct {
			Method string
			CallID string `json:"call_id"`
			Body   struct {
				ID, Kind string
				NewsID   string `json:"news_id"`
			}
		}
		_ = json.Unmarshal(body, &message) // a body that is no object has no fields
		mu.Lock()
		defer mu.Unlock()
		topic := cmp.Or(message.Method, "reply") + ":" +
			cmp.Or(message.Body.Kind, topics[message.Body.ID], topics[message.CallID])
		key := cmp.Or(message.Body.NewsID, message.CallID)
		if key != "" && message.Method != "" {
			topics[key] = cmp.Or(message.Body.Kind, message.Method)
		}
		if message.Method != string(wire.Heartbeat) && !bytes.Contains(body, []byte(`"progress"`)) ||
			bytes.Contains(body, []byte(`"outcome"`)) {
			listFields(topic, body, fields)
		}
	}))
	c.addHost("host1")
	s := c.admin.Create("stored", "small", c.image, `, "networks": "auto", "metadata": {"role": "db"}`)
	s.Settles("ACTIVE")
	c.addHost("host2")
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	mu.Lock()
	defer mu.Unlock()
	// Fields that only some runs send are left out.
	return slices.DeleteFunc(
		slices.Sorted(maps.Keys(fields)),
		regexp.MustCompile(
			`^(reply|report_host):(inspect_guest|$)|^inspect_guest|report_host:.*\.(running|bases)|^\w+:\w*\.error|\.changed$`,
		).MatchString,
	)
}

func listFields(prefix string, value json.RawMessage, into map[string]bool) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	into[prefix] = true
	if json.Unmarshal(value, &object) == nil {
		for key, inner := range object {
			listFields(prefix+"."+key, inner, into)
		}
	} else if json.Unmarshal(value, &list) == nil {
		for _, inner := range list {
			listFields(prefix, inner, into)
		}
	}
}
