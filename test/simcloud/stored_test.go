package simcloud_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

const sixAddresses = `network.flat=[{name="lan", bridge="br0", cidr="10.0.0.0/29"}, {name="v6", bridge="br0", cidr="fd00::/64", gateway="fd00::1"}]`

// These checks depend on the database's locks, collation and SQL, so they run on both engines.
func TestWhatTheDatabaseDecides(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, sixAddresses, database)
		for _, check := range []func(*cloud){
			namesStayText, serversSortAndPage, quotasHoldUnderRaces, addressesAreNeverShared, searchesTakeTextLiterally,
		} {
			check(c)
		}
	})
}

// concurrently makes n calls at once, and counts their statuses.
func concurrently(n int, call func(i int) Reply) map[int]int {
	var mu sync.Mutex
	var calls sync.WaitGroup
	statuses := map[int]int{}
	for i := range n {
		calls.Go(func() {
			status := call(i).Status
			mu.Lock()
			defer mu.Unlock()
			statuses[status]++
		})
	}
	calls.Wait()
	return statuses
}

func (c *cloud) postServer(u User, more string) Reply {
	return u.Post("servers",
		JSONf(`{"server": {"name": "n", "flavorRef": "small", "imageRef": %s, "networks": "none"`, c.image)+more+"}}")
}

// awaitServers waits for the latest operation of each of a project's servers, and returns the servers.
func awaitServers(u User) (servers []Server) {
	for _, id := range u.Get("servers").Each("servers", "id") {
		servers = append(servers, Server{User: u, ID: id})
		servers[len(servers)-1].Ends()
	}
	return servers
}

func namesStayText(c *cloud) {
	t, name := c.t, `Ελ 数据 قاعدة 🚢👩‍🔧 '; DROP TABLE servers; -- </name>&amp; \ %s "`
	u := c.admin.NewTenant(name, "member")
	assert.Equal(t, []string{name}, c.admin.Get("/identity/v3/users?name="+url.QueryEscape(name)).Each("users", "name"))
	c.admin.Post("flavors", JSONf(`{"flavor": {"id": "odd", "name": %s, "vcpus": 1, "ram": 512, "disk": 1}}`, name)).
		Want(http.StatusOK)
	image, _ := u.Upload(JSONf(`{"name": %s, "disk_format": "raw"}`, name), []byte("x"))
	assert.Equal(t, []string{image}, u.Get("/image/v2/images?name="+url.QueryEscape(name)).Each("images", "id"))
	s := u.Create(name, "odd", image, JSONf(`, "description": %s, "metadata": {%[1]s: %[1]s}, "tags": ["🚢", "🚤"]`, name))
	s.Settles("ACTIVE")
	s.As(c.admin).Does(Migrate, "VERIFY_RESIZE")
	shown := s.Show()
	assert.Equal(t, []string{name, name, name}, []string{
		shown.Text("name"), shown.Text("description"), shown.Text("flavor/original_name"),
	})
	assert.JSONEq(t, JSONf(`{"meta": {%s: %[1]s}}`, name),
		string(u.Get("servers/"+s.ID+"/metadata/"+url.PathEscape(name)).Body))
	u.Do(http.MethodDelete, "servers/"+s.ID+"/tags/🚤", "").Want(http.StatusNoContent)
	assert.JSONEq(t, `["🚢"]`, s.Show().Text("tags"), "two emoji are not equal, as they are in a general collation")
	assert.Equal(t, "drop-table-servers-name-amp-s", s.As(c.admin).Show().Text("OS-EXT-SRV-ATTR:hostname"))
	assert.Equal(t, name, auditLog(c, "outcome=done&subject="+s.ID)[0].UserName)
	s.Delete()
}

func serversSortAndPage(c *cloud) {
	u := c.admin.NewTenant("sorter", "member")
	for i, name := range []string{"b", "a", "b", "c"} {
		u.Create(name, []string{"small", "large"}[i%2], c.image, fmt.Sprintf(`, "description": "%d"`, i))
	}
	servers := awaitServers(u)
	servers[1].Does(`{"lock": null}`, "ACTIVE")
	walk := func(query string) (order string) {
		for page := u.Get("servers/detail?limit=1&" + query); page.Has("servers_links"); {
			order += page.Text("servers/0/description")
			page = u.Get(strings.TrimPrefix(page.Text("servers_links/0/href"), u.URL)).Want(http.StatusOK)
		}
		return order
	}
	for query, order := range map[string]string{
		"":                                   "3210",
		"sort_dir=asc":                       "0123",
		"sort_key=display_name&sort_dir=asc": "1203",
		"name=[ab]&sort_key=display_name":    "201",
		"sort_key=display_name&sort_dir=desc&sort_key=created_at&sort_dir=asc": "3021",
		"sort_key=locked":           "2310",
		"sort_key=instance_type_id": "3120",
		"sort_key=terminated_at&sort_key=availability_zone&sort_key=image_ref&sort_key=auto_disk_config": "3210",
	} {
		assert.Equal(c.t, order, walk(query), query)
	}
	u.Get("servers?sort_key=name;--").Want(http.StatusBadRequest)
	u.Get("servers?sort_key=password").Refused(400, "it must be one of access_ip_v4")
	u.Get("servers?sort_key=host").Want(http.StatusForbidden)
	assert.Equal(c.t, []string{"large"},
		u.Get("flavors?sort_key=memory_mb&sort_dir=desc&marker=huge&limit=1").Each("flavors", "id"))
	for _, s := range servers {
		s.As(c.admin).Delete()
	}
}

func quotasHoldUnderRaces(c *cloud) {
	t, u := c.t, c.admin.NewTenant("limited", "member")
	set := func(limits string) Reply {
		return c.admin.Do(http.MethodPut, "os-quota-sets/"+u.ProjectID, `{"quota_set": {`+limits+`}}`)
	}
	cores := func() string { return u.Get("os-quota-sets/" + u.ProjectID + "/detail").Text("quota_set/cores") }
	set(`"instances": 4, "cores": 5, "key_pairs": 2`).Want(http.StatusOK)
	assert.Equal(t, map[int]int{202: 4, 403: 8}, concurrently(12, func(int) Reply { return c.postServer(u, "") }))
	servers := awaitServers(u)
	assert.Equal(t, map[int]int{202: 1, 403: 3},
		concurrently(4, func(i int) Reply { return servers[i].Act(ResizeTo("large")) }))
	awaitServers(u)
	grown := slices.IndexFunc(servers, func(s Server) bool { return s.Show().Text("status") == "VERIFY_RESIZE" })
	other := servers[(grown+1)%4]
	other.As(c.admin).Act(ResizeTo("large")).
		Refused(403, "Quota exceeded for cores: Requested 1, but already used 5 of 5 cores")
	assert.JSONEq(t, `{"limit": 5, "in_use": 5, "reserved": 0}`, cores())
	set(`"cores": 4`).Refused(400, "already used and reserved 5")
	servers[grown].Does(Revert, "ACTIVE")

	reached, release := c.hold(map[string]string{"host1": "host2", "host2": "host1"}[other.As(c.admin).Host()], "Rebase")
	other.Act(ResizeTo("large")).Want(http.StatusAccepted)
	<-reached
	assert.JSONEq(t, `{"limit": 5, "in_use": 4, "reserved": 1}`, cores())
	release()
	for _, s := range servers {
		s.Delete()
	}

	c.postServer(u, `, "min_count": 5`).Refused(403, "instances: Requested 5, but already used 0 of 4")
	c.postServer(u, `, "min_count": 2, "max_count": 9`).Want(http.StatusAccepted)
	assert.Equal(t, []string{"n-4", "n-3", "n-2", "n-1"}, u.Get("servers").Each("servers", "name"))
	assert.Equal(t, map[int]int{201: 2, 403: 4}, concurrently(6, func(i int) Reply {
		return u.Post("os-keypairs", JSONf(`{"keypair": {"name": %s, "public_key": %s}}`, fmt.Sprint("k", i), publicKey))
	}))
}

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA test"

func addressesAreNeverShared(c *cloud) {
	t, u := c.t, c.admin.NewTenant("networked", "member")
	const auto = `, "networks": "auto"`
	networks := u.At("2.35").Get("os-networks").Each("networks", "id")
	fixed := func(ip string) string {
		return JSONf(`, "networks": [{"uuid": %s, "fixed_ip": %s}, {"uuid": %s}]`, networks[0], ip, networks[1])
	}
	c.postServer(u, fixed("10.0.0.7")).Refused(400, "those are 10.0.0.1 to 10.0.0.6")
	first := Server{User: u, ID: c.postServer(u, fixed("10.0.0.5")).Want(http.StatusAccepted).Text("server/id")}
	assert.JSONEq(t, `{"lan": [{"version": 4, "addr": "10.0.0.5"}], "v6": [{"version": 6, "addr": "fd00::2"}]}`,
		u.Get("servers/"+first.ID+"/ips").Text("addresses"))
	c.postServer(u, fixed("10.0.0.5")).Refused(400, "already in use")
	assert.Equal(t, map[int]int{202: 5, 409: 3}, concurrently(8, func(int) Reply { return c.postServer(u, auto) }))
	awaitServers(u)
	all := u.Get("servers/detail")
	assert.ElementsMatch(t, strings.Fields("10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4 10.0.0.5 10.0.0.6"),
		all.Each("servers", "addresses/lan/0/addr"))
	assert.Len(t,
		slices.Compact(slices.Sorted(slices.Values(all.Each("servers", "addresses/lan/0/OS-EXT-IPS-MAC:mac_addr")))), 6)
	assert.Equal(t, []string{first.ID}, u.Get("servers?ip=0.5$").Each("servers", "id"))

	before := first.Show().Text("addresses")
	for _, decision := range []string{Revert, Confirm} {
		first.Does(ResizeTo("large"), "VERIFY_RESIZE")
		first.Does(decision, "ACTIVE")
		require.Equal(t, before, first.Show().Text("addresses"))
	}

	// A guest on a silent host may still be using its address.
	host := first.As(c.admin).Host()
	reached, release := c.hold(host, "Undefine")
	first.Do(http.MethodDelete, "servers/"+first.ID, "").Want(http.StatusNoContent)
	<-reached
	assert.Equal(t, "5", u.Get("limits").Text("limits/absolute/totalInstancesUsed"))
	c.postServer(u, auto).Refused(409, "Network lan has no free address")
	release()
	first.Ends()
	reborn := c.postServer(u, auto).Want(http.StatusAccepted).Text("server/id")
	assert.Equal(t, "10.0.0.5", u.Get("servers/"+reborn+"/ips/lan").Text("lan/0/addr"))
}

func searchesTakeTextLiterally(c *cloud) {
	c.admin.Create(`100%_Sure\`, "small", c.image, "").Settles("ACTIVE")
	assert.Equal(c.t, []string{`100%_Sure\`},
		c.admin.Get("/ferry/v1/servers?status=ACTIVE&search="+url.QueryEscape(`%_sure\`)).Each("servers", "name"))
	assert.Equal(c.t, []string{"host2"},
		c.admin.Get("/ferry/v1/capacity/hosts?search=T2&zone=nova").Each("hosts", "name"))
	assert.Empty(c.t, c.admin.Get("/ferry/v1/capacity/hosts?state=down").Each("hosts", "name"))
	assert.Equal(c.t, []string{"nova"}, c.admin.Get("/ferry/v1/capacity/zones").Each("zones", "name"))
}
