package simcloud_test

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/api"
	"github.com/ferry/ferry/api/rest"
	. "github.com/ferry/ferry/test/apitest"
)

// passes stands for any answer that shows that the caller got past the guards.
const passes = 0

// verdicts are the statuses expected for a caller with no token, a reader of the owner's project, a member of
// another project, and an administrator.
type verdicts struct{ nobody, reader, stranger, admin int }

var (
	open       = verdicts{passes, passes, passes, passes}
	anyRead    = verdicts{401, passes, passes, passes}
	anyWrite   = verdicts{401, 403, passes, passes}
	ownedRead  = verdicts{401, passes, 404, passes}
	ownedWrite = verdicts{401, 403, 404, passes}
	ownAccount = verdicts{401, passes, 403, passes}
	adminOnly  = verdicts{401, 403, 403, passes}
	fleetOnly  = verdicts{401, 403, 403, 403}
)

// guards says who may use which route. It is deliberately independent of the API's own route table. The first
// match counts, and a route with no match must be for administrators alone.
var guards = []struct {
	routes string
	verdicts
	body string
}{
	{
		`^GET /(compute(/v2.1)?|identity(/v3)?|image(/versions)?|network|volume(/v3)?)$|^POST /identity/v3/auth/tokens$`,
		open, "",
	},
	// An agent's upload needs a grant, for which no token can stand in.
	{`^PUT /image/v2/images/{id}/saved/`, verdicts{404, 404, 404, 404}, ""},
	{`/ferry/v1/fleet/`, fleetOnly, ""},
	{`^(PUT|DELETE) /network/v2.0/quotas|^GET /network/v2.0/quotas$`, adminOnly, ""},
	{`^GET /network/v2.0/quotas/{id}(/details.*)?$`, ownAccount, ""},
	{`^GET /network/v2.0/(networks|subnets|ports|security-group.*|routers|floatingips)/{id}`, ownedRead, ""},
	{`^PUT /network/v2.0/security-groups/{id}$`, ownedWrite, `{"security_group": {"name": "taken"}}`},
	{`^PUT /network/v2.0/routers/{id}(/.*routes)?$`, ownedWrite, `{"router": {"routes": []}}`},
	{`^PUT /network/v2.0/routers/{id}/.*interface$`, ownedWrite, `{"subnet_id": "k"}`},
	{`^PUT /network/v2.0/floatingips/{id}$`, ownedWrite, `{"floatingip": {"description": "taken"}}`},
	{`^GET .*/os-(security-groups|floating-ips)/{id}`, ownedRead, ""},
	{`/os-(security-group.*|floating-ips)/{id}`, ownedWrite, `{"security_group": {"name": "taken"}}`},
	{`^GET /compute/v2.1/os-(security-group|floating-ip)`, anyRead, ""},
	{`^(POST|DELETE) /compute/v2.1/os-(security-group|floating-ip)`, anyWrite, ""},
	{`^PUT /network/v2.0/networks/{id}$`, ownedWrite, `{"network": {"name": "taken"}}`},
	{`^PUT /network/v2.0/subnets/{id}$`, ownedWrite, `{"subnet": {"name": "taken"}}`},
	{`^PUT /network/v2.0/ports/{id}$`, ownedWrite, `{"port": {"name": "taken"}}`},
	{`^(PUT|DELETE) /network/v2.0/[^/]+/{id}`, ownedWrite, `{"tags": ["k", "taken"]}`},
	{`^POST /network/`, anyWrite, ""},
	{`/volume/v3/(os-quota-class-sets|os-hosts)|/os-volume-type-access|/types/{id}/encryption|/move$`, adminOnly, ""},
	{`^GET /volume/v3/os-services|^(P|D).* /volume/v3/(types|os-quota-sets)`, adminOnly, ""},
	{`^GET /volume/v3/os-quota-sets/{id}$`, ownAccount, ""},
	{`^GET .*/(volumes|v3/snapshots)/{id}`, ownedRead, ""},
	{`^GET /volume/v3/|^GET /ferry/v1/volumes$`, anyRead, ""},
	{`^PUT /volume/v3/volumes/{id}$`, ownedWrite, `{"volume": {"name": "taken"}}`},
	{`^PUT /volume/v3/snapshots/{id}$`, ownedWrite, `{"snapshot": {"name": "taken"}}`},
	{`^P.* /volume/.*/metadata$`, ownedWrite, `{"metadata": {"k": "taken"}}`},
	{`^PUT /volume/.*/metadata/`, ownedWrite, `{"meta": {"k": "taken"}}`},
	{`^POST /volume/v3/volumes/{id}/action`, ownedWrite, `{"os-set_bootable": {"bootable": true}}`},
	{`^POST /volume/v3/snapshots/{id}/action`, ownedWrite, `{"os-update_snapshot_status": {"status": "error"}}`},
	{` /volume/v3/(volumes|snapshots)/{id}`, ownedWrite, ""},
	{` /volume/v3/`, anyWrite, ""},
	{`^P.*/os-volume_attachments`, ownedWrite, `{"volumeAttachment": {"volumeId": "taken"}}`},
	{`/servers/{id}/ports/`, adminOnly, ""},
	{`/servers/{id}/(migrations|evacuation)|/force-complete$|/os-hypervisors/`, adminOnly, ""},
	{`^PUT .*/servers/{id}$`, ownedWrite, `{"server": {"name": "taken"}}`},
	{`^POST .*/servers/{id}/action$`, ownedWrite, Stop},
	{`^P.*/servers/{id}/metadata$`, ownedWrite, `{"metadata": {"k": "taken"}}`},
	{`^PUT .*/servers/{id}/metadata/`, ownedWrite, `{"meta": {"k": "taken"}}`},
	{`^PUT .*/servers/{id}/tags$`, ownedWrite, `{"tags": ["k", "taken"]}`},
	{`^POST /ferry/v1/servers/{id}/(confirm|revert|snapshots)`, ownedWrite, `{}`},
	{`^POST /ferry/v1/servers/{id}/moves`, ownedWrite, `{"flavor_id": "huge"}`},
	{`^PUT .*/backup-schedules/{id}$`, ownedWrite, `{"name": "taken", "cron": "@daily"}`},
	{`^GET .*/(backups|backup-schedules)/{id}$`, ownedRead, ""},
	{`/(backups|backup-schedules)/{id}`, ownedWrite, ""},
	{`^GET .*/v1/(backups|backup-schedules)$`, anyRead, ""},
	{`^POST .*/backup-schedules$`, anyWrite, ""},
	{`^PATCH /image/`, ownedWrite, `[{"op": "add", "path": "/k", "value": "taken"}]`},
	{`^GET .*/(servers|v1/moves|os-server-groups|v2/images)/{id}`, ownedRead, ""},
	{`/(servers|v1/moves|os-server-groups|v2/images)/{id}`, ownedWrite, ""},
	{`^GET .*/os-quota-sets/{id}/defaults$`, anyRead, ""},
	{`^GET .*/(os-quota-sets/{id}|os-simple-tenant-usage/{id}|v3/projects/{id}$|v3/users/{id})`, ownAccount, ""},
	{
		`^POST /identity/v3/users/{id}/password$|^DELETE .*/application_credentials/|^GET /ferry/v1/quotas/`,
		ownAccount, "",
	},
	{`^POST .*/application_credentials$`, verdicts{401, passes, 403, 403}, ""},
	{`/identity/v3/(auth/|domains/{id})`, anyRead, ""},
	{
		`^GET .*/(servers(/detail)?|flavors(/detail|/{id}(/os-extra_specs.*)?)?|os-availability-zone|limits|os-server-groups)$`,
		anyRead,
		"",
	},
	{
		`^GET .*/(extensions|os-networks|os-keypairs|v2.1/images|v2/images$|schemas/|v1/moves$|v1/events$|v1/openapi)`,
		anyRead, "",
	},
	{`^(POST|DELETE) .*/(servers|servers/dry-run|os-server-groups|os-keypairs.*|v2/images)$`, anyWrite, ""},
	{`^(POST|PUT|DELETE) .*/v2.1/images`, anyWrite, ""},
	{`^GET /network/`, anyRead, ""},
	{`^GET /compute/v2.1/[^/]+{rest}`, anyRead, ""},
	{` /compute/v2.1/[^/]+{rest}`, anyWrite, ""},
}

// route is a method and a path with its variables in braces.
type route struct {
	method, pattern string
	access          rest.Access
}

var (
	variableRule = regexp.MustCompile(`\{(\w+):[^}]*\}`)
	variable     = regexp.MustCompile(`([\w-]*)/?\{(\w+)\}`)
)

// routes lists every route that the API serves. DELETE routes come last, with the deepest paths first, so
// that no route deletes what a later one needs.
func (c *cloud) routes() (routes []route) {
	apis, _, err := api.Assemble(c.t.Context(), c.cfg, nil, nil)
	require.NoError(c.t, err)
	var deletes []route
	for _, served := range apis {
		for _, r := range served.Routes {
			found := route{
				r.Method, strings.Replace(variableRule.ReplaceAllString(served.Prefix+r.Path, "{$1}"), "{root}", "v2.1", 1),
				r.Access,
			}
			if r.Method == http.MethodDelete {
				deletes = append(deletes, found)
			} else {
				routes = append(routes, found)
			}
		}
	}
	slices.SortStableFunc(deletes, func(a, b route) int {
		return strings.Count(b.pattern, "/") - strings.Count(a.pattern, "/")
	})
	return append(routes, deletes...)
}

// fill replaces each variable with the value that is given for its collection, or with "k" if there is none. Where two
// collections have one name, a value may be given under more of the path.
func (r route) fill(values map[string]string) string {
	return variable.ReplaceAllStringFunc(r.pattern, func(part string) string {
		match := variable.FindStringSubmatch(part)
		value, known := values[match[1]]
		for collection, other := range values {
			if strings.HasSuffix(collection, "/"+match[1]) && strings.Contains(r.pattern, collection) {
				value, known = other, true
			}
		}
		if match[2] == "rest" {
			return match[1]
		} else if known {
			return match[1] + "/" + value
		}
		return match[1] + "/k"
	})
}

// createOneOfEach gives a project one resource of each kind, and returns their ids by the name of the
// collection.
func (c *cloud) createOneOfEach() (owner, reader User, s Server, ids map[string]string) {
	owner = c.admin.NewTenant("owner", "member")
	reader = c.admin.NewUser("reader", owner.ProjectID, "reader")
	image, _ := owner.Upload(`{"disk_format": "raw", "tags": ["k"]}`, []byte("private"))
	s = owner.Create("server", "small", image, `, "metadata": {"k": "v"}, "tags": ["k"], "networks": "auto"`)
	owner.Post("/image/v2/images/"+image+"/members", JSONf(`{"member": %s}`, c.admin.ProjectID)).Want(http.StatusOK)
	s.Settles("ACTIVE")
	request := s.Does(ResizeTo("large"), "VERIFY_RESIZE").Text("request_id")
	s.Does(Confirm, "ACTIVE")
	s.Succeeds(s.Snapshot("k"), "ACTIVE")
	volume := makeVolume(owner, `"size": 1, "metadata": {"k": "v"}`)
	snapshot := volume.snapshot(`, "metadata": {"k": "v"}`)
	volume.attachTo(s, "")
	network := owner.Make("network", `"tags": ["k"]`)
	public := c.admin.Make("network", `"router:external": true`)
	public.NewSubnet("203.0.113.0/24", "")
	group := owner.Make("security_group", `"tags": ["k"]`)
	rule := owner.Make("security_group_rule",
		JSONf(`"security_group_id": %s, "direction": "ingress", "tags": ["k"]`, group.ID))
	floating := owner.Make("floatingip", JSONf(`"floating_network_id": %s, "tags": ["k"]`, public.ID))
	return owner, reader, s, map[string]string{
		"security-groups":         group.ID,
		"os-security-groups":      group.ID,
		"security-group-rules":    rule.ID,
		"os-security-group-rules": rule.ID,
		"floatingips":             floating.ID,
		"os-floating-ips":         floating.ID,
		"routers":                 owner.Make("router", `"tags": ["k"]`).ID,
		"volumes":                 volume.id,
		"os-volume_attachments":   volume.id,
		"os-interface":            s.Interfaces("port_id")[0],
		"v3/snapshots":            snapshot.id,
		"volumes/{id}/operations": volume.made,
		"types":                   "local",
		"servers":                 s.ID,
		"images":                  image,
		"backups":                 backUp(s, "available").Text("id"),
		"backup-schedules":        newSchedule(owner, "yearly", `, "tag": "none"`).id,
		"moves":                   owner.Get("/ferry/v1/moves").Text("moves/0/id"),
		"operations":              request,
		"os-instance-actions":     request,
		"os-server-groups": owner.Post("os-server-groups", `{"server_group": {"name": "g", "policy": "affinity"}}`).
			Text("server_group/id"),
		"os-quota-sets":          owner.ProjectID,
		"os-simple-tenant-usage": owner.ProjectID,
		"projects":               owner.ProjectID,
		"users":                  reader.ID,
		"roles":                  "reader",
		"domains":                "default",
		"flavors":                "small",
		"ips":                    "lan",
		"hosts":                  "host1",
		"quotas":                 owner.ProjectID,
		"traits":                 "CUSTOM_A",
		"members":                c.admin.ProjectID,
		"ports":                  network.NewPort(`, "fixed_ips": [], "tags": ["k"]`).ID,
		"networks":               network.ID,
		"subnets":                network.NewSubnet("192.168.0.0/24", `, "tags": ["k"]`).ID,
		"os-aggregates":          c.admin.Post("os-aggregates", `{"aggregate": {"name": "a"}}`).Text("aggregate/id"),
	}
}

const oneNetwork = `network.flat=[{name="lan", bridge="br0", cidr="10.0.0.0/24", gateway="10.0.0.1"}]`

func TestEveryRouteIsGuarded(t *testing.T) {
	c := newCloud(t, 2, oneNetwork, SimulatedOVN)
	owner, reader, s, ids := c.createOneOfEach()
	nobody, stranger := User{T: t, URL: c.admin.URL}, c.admin.NewTenant("stranger", "member")
	holdings := func() string {
		return string(s.Show().Body) + string(owner.Get("/image/v2/images").Body) +
			string(owner.Get("os-server-groups").Body) + string(owner.Get("limits").Body) +
			string(owner.Get("/volume/v3/volumes/detail").Body) + string(owner.Get("/volume/v3/snapshots").Body) +
			string(owner.Get("/ferry/v1/backups").Body) + string(owner.Get("/ferry/v1/backup-schedules").Body) +
			string(owner.Get(Neutron+"networks").Body) + string(owner.Get(Neutron+"subnets").Body) +
			string(owner.Get(Neutron+"ports").Body) + string(owner.Get(Neutron+"security-groups").Body) +
			string(owner.Get(Neutron+"routers").Body) + string(owner.Get(Neutron+"floatingips").Body)
	}
	before, routes := holdings(), c.routes()
	require.Greater(t, len(routes), 200)

	try := func(who string, u User, pick func(verdicts) int) {
		for _, r := range routes {
			name, expected, body := r.method+" "+r.pattern, adminOnly, "{}"
			for _, guard := range guards {
				if regexp.MustCompile(guard.routes).MatchString(name) {
					expected, body = guard.verdicts, cmp.Or(guard.body, body)
					break
				}
			}
			sender := u
			if strings.HasSuffix(name, "/file") || strings.Contains(name, "/saved/") {
				sender = u.With("Content-Type: application/octet-stream")
			} else if strings.Contains(name, "/os-security-group") || strings.Contains(name, "/os-floating-ip") {
				sender = u.At("2.35")
			}
			path := r.fill(ids)
			if strings.HasSuffix(path, "/traffic") {
				path += "?from=192.0.2.7&port=22"
			}
			status := sender.Status(r.method, path, body)
			want := pick(expected)
			switch {
			case want != passes:
				assert.Equal(t, want, status, "%s as %s", name, who)
			case expected == ownedRead && !strings.Contains(name, "{rest}"):
				// A success also proves that the resource exists, so the stranger's 404 comes from the guard.
				assert.Less(t, status, 300, "%s as %s", name, who)
			default:
				assert.True(t, status != 401 && status != 403 && status < 500, "%s as %s: %d", name, who, status)
			}
		}
	}
	try("nobody", nobody, func(v verdicts) int { return v.nobody })
	try("a reader", reader, func(v verdicts) int { return v.reader })
	try("a stranger", stranger, func(v verdicts) int { return v.stranger })
	for _, action := range []string{Migrate, `{"os-resetState": {"state": "error"}}`} {
		s.Act(action).Refused(403, "admin role")
	}
	nobody.With("X-Ferry-Image-Grant: 99999999999.00").
		Get("/image/v2/images/"+c.image+"/file").Refused(404, "grant is wrong")
	assert.True(t, nobody.Get("servers").Has("error/title"), "a 401 has Keystone's form")
	assert.Equal(t, before, holdings())
	try("an administrator", c.admin, func(v verdicts) int { return v.admin })
}
