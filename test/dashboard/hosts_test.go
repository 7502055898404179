package dashboard_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
)

func (s session) drainAndRestore() {
	home := s.db.Host()
	s.open("/hosts/" + home)
	s.Sees("#servers", "db1")
	s.Sees("#facts", "online")
	s.inspect("host")
	s.Follow("#drain")
	s.Sees("#plan", "db1")
	s.inspect("drain-plan")
	assert.Equal(s.T, "true", s.admin.Get("/ferry/v1/hosts/"+home).Text("host/enabled"), "a plan changes nothing")
	s.do("start")
	s.Sees("#status", "done")
	s.Sees("#server-moves", "moved")
	s.inspect("drain")
	assert.NotEqual(s.T, home, s.db.Host())

	s.open("/hosts?state=disabled")
	s.Follow("#host-" + home + " a")
	s.Follow("#restore")
	s.do("start")
	s.Sees("#status", "done")
	assert.Equal(s.T, "true", s.admin.Get("/ferry/v1/hosts/"+home).Text("host/enabled"))
}

func (s session) maintain() {
	empty := s.admin.Get("/ferry/v1/host-operations").Text("host_operations/0/request/target")
	s.open("/hosts/" + empty)
	s.Follow("#maintain")
	s.Fill("script", "gate")
	s.Follow("#terms button")
	s.Sees("#plan", "No server has to move")
	s.inspect("maintain-plan")
	repair := s.flag("fail")
	s.do("start")
	s.Sees("#status", "failed")
	repair()
	s.do("resume")
	s.Sees("#status", "done")
	s.open("/host-operations")
	s.Sees("tbody", "maintain "+empty)
	s.inspect("host-operations")
}

func (s session) commandWithRetry() {
	repair := s.flag("host2.broken")
	s.open("/commands")
	s.Fill("target", "host*")
	s.Fill("function", "cmd.run")
	s.Fill("args",
		"cd '"+s.cloud.Dir+
			"'; echo $FERRY_MINION_ID >> runs\n[ ! -e $FERRY_MINION_ID.broken ] || { echo broken >&2; exit 3; }\necho '"+
			markup+"'")
	s.Follow("#terms button")
	s.Sees("#plan .notices", "online")
	s.Sees("#plan .notices", "host[1-3]")
	s.inspect("run")
	s.do("run")
	s.Sees("#status", "failed")
	assert.Equal(s.T, "host2\nhost[1,3]", s.Text(".outcome h3"))
	assert.Equal(s.T, "broken\n\n"+markup+"\n", s.Text(".outcome pre"))
	s.inspect("job")
	repair()
	s.do("retry")
	s.Sees("#status", "done")
	runs, err := os.ReadFile(filepath.Join(s.cloud.Dir, "runs"))
	require.NoError(s.T, err)
	assert.ElementsMatch(s.T, []string{"host1", "host2", "host2", "host3"}, strings.Fields(string(runs)))
	s.open("/commands/jobs")
	s.Sees("tbody", "1 failed")
	s.inspect("jobs")
}

func (s session) scripts() {
	const text = "\necho '</textarea>'\necho two\n"
	s.open("/commands/new-script")
	s.Fill("name", "gate")
	s.Fill("content", text)
	s.do("save")
	s.Sees("#refusal", "There is a script gate already")
	s.Fill("name", "patch")
	s.do("save")
	stored := s.admin.Get("/ferry/v1/fleet/scripts/patch").Text("script/content_base64")
	assert.Equal(s.T, base64.StdEncoding.EncodeToString([]byte(text)),
		stored, "the text outlives the refusal, byte for byte")
	s.Fill("content", "echo three")
	s.do("save")
	s.Sees("#status", "version 2")
	s.inspect("script")
	s.Click("#delete summary")
	s.do("delete")
	s.inspect("scripts")
	s.admin.Get("/ferry/v1/fleet/scripts/patch").Want(http.StatusNotFound)
}

func (s session) keys() {
	key := fleetdb.Key{
		Name:        "host4",
		Fingerprint: strings.Repeat("5a", 32),
		State:       execution.KeyPending,
		Cluster:     "default",
		Address:     "192.0.2.4",
	}
	require.NoError(s.T, s.cloud.DB.Read(s.T.Context()).Create(&key).Error)
	s.open("/")
	s.Sees("#attention", "host4")
	s.Follow(`#attention a[href="/commands/keys"]`)
	s.Sees("tbody", key.Fingerprint)
	s.inspect("keys")
	s.do("accept")
	s.Sees(".empty", "No key is pending")
	assert.Equal(s.T, []string{key.Fingerprint},
		s.admin.Get("/ferry/v1/fleet/minions?name=host4&name=none").Each("minions", "fingerprint"))
}

func (s session) hosts() {
	aggregate := s.admin.Post("os-aggregates", `{"aggregate": {"name": "dense"}}`).
		Want(http.StatusOK).Text("aggregate/id")
	for _, action := range []string{
		`{"add_host": {"host": "host2"}}`, `{"set_metadata": {"metadata": {"ram_allocation_ratio": "2"}}}`,
	} {
		s.admin.Post("os-aggregates/"+aggregate+"/action", action).Want(http.StatusOK)
	}
	s.open("/hosts?zone=nova")
	s.Sees("#host-host1", "of 16 GiB, limit 24 GiB")
	s.Sees("#host-host2", "of 16 GiB, limit 32 GiB")
	s.Until(`document.querySelector("#host-host2 line.physical").getAttribute("x1") == "50.00%%"`)
	s.inspect("hosts")

	silent := hostdb.Host{Name: "silent", UUID: "silent", Zone: "far", ReportedAt: db.Now()}
	require.NoError(s.T, s.cloud.DB.Read(s.T.Context()).Create(&silent).Error)
	s.open("/")
	s.Sees("#attention", "silent")
	s.Sees("#content", "1 host, 1 down")
	assert.NotContains(s.T, s.Text("#attention"), "host1")
}

func (s session) searchAndPaging() {
	records := make([]serverdb.Server, 51)
	for i := range records {
		records[i] = serverdb.Server{
			ID:        fmt.Sprint("record", i),
			Name:      fmt.Sprintf("100%%_%02d", i),
			ProjectID: s.admin.ProjectID,
			VMState:   cloud.Stopped,
		}
	}
	records[50].TaskState = cloud.Rebooting
	require.NoError(s.T, s.cloud.DB.Read(s.T.Context()).Create(&records).Error)
	s.open("/servers")
	s.Fill("q", "%_")
	s.Follow(".fields button")
	assert.Len(s.T, strings.Fields(s.Text("tbody td:first-child")), 50)
	s.Follow("a[rel=next]")
	assert.Equal(s.T, "100%_00", s.Text("tbody td:first-child"))
	for status, count := range map[string]int{"SHUTOFF": 50, "REBOOT": 1, "ACTIVE": 2, "NONSENSE": 0} {
		assert.Len(s.T, s.admin.Get("/ferry/v1/servers?status="+status).Each("servers", "id"), count, status)
	}
	require.NoError(s.T, s.cloud.DB.Read(s.T.Context()).Delete(&records).Error)
	s.open("/servers")
	s.inspect("servers")
}
