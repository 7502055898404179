package dashboard

import (
	"net/http"
	"time"

	"github.com/ferry/ferry/internal/cloud"
)

// How often an open page is read again. A zero page.refresh leaves it as it was loaded.
const (
	briskly = 300 * time.Millisecond
	calmly  = 2 * time.Second
)

// page is one URL. Its forms post to that same URL, so that a refusal is shown beside what was typed.
type page struct {
	path, template string
	// role only words the refusal: the API is what guards the cloud.
	role    string
	refresh time.Duration
	// show returns what the template needs.
	show func(*pageRequest) (any, error)
	// actions go by the form's field "do".
	actions map[string]action
}

// action returns where to go next, or "" to stay.
type action func(*pageRequest) (next string, err error)

var pages = []page{
	{path: "/{$}", template: "overview", refresh: calmly, show: showOverview},

	{path: "/servers", template: "servers", refresh: calmly, show: showServers},
	{path: "/servers/{server}", template: "server", refresh: calmly, show: showServer, actions: serverActions},
	{path: "/servers/{server}/console", template: "console", refresh: calmly, show: showConsole},
	{
		path:     "/servers/{server}/resize",
		template: "resize",
		role:     cloud.RoleMember,
		show:     showResize,
		actions:  moveStarters,
	},
	{
		path:     "/servers/{server}/migrate",
		template: "migrate",
		role:     cloud.RoleAdmin,
		show:     showMigrate,
		actions:  moveStarters,
	},
	{
		path:     "/servers/{server}/revert",
		template: "revert",
		role:     cloud.RoleMember,
		show:     showRevert,
		actions:  map[string]action{"revert": revertMove},
	},

	{path: "/moves", template: "moves", refresh: calmly, show: showMoves},
	{path: "/moves/{move}", template: "move", refresh: briskly, show: showMove, actions: moveActions},

	{path: "/hosts", template: "hosts", role: cloud.RoleAdmin, refresh: calmly, show: showHosts},
	{path: "/hosts/{host}", template: "host", role: cloud.RoleAdmin, refresh: calmly, show: showHost},
	{
		path:     "/host-operations",
		template: "host_operations",
		role:     cloud.RoleAdmin,
		refresh:  calmly,
		show:     showHostOperations,
	},
	{
		path:     "/host-operations/new",
		template: "host_plan",
		role:     cloud.RoleAdmin,
		show:     showHostPlan,
		actions:  map[string]action{"start": startHostOperation},
	},
	{
		path:     "/host-operations/{id}",
		template: "host_operation",
		role:     cloud.RoleAdmin,
		refresh:  briskly,
		show:     showHostOperation,
		actions:  hostOperationActions,
	},

	{
		path:     "/commands",
		template: "run",
		role:     cloud.RoleFleet,
		show:     showRun,
		actions:  map[string]action{"run": startJob},
	},
	{path: "/commands/jobs", template: "jobs", role: cloud.RoleFleet, refresh: calmly, show: showJobs},
	{
		path:     "/commands/jobs/{id}",
		template: "job",
		role:     cloud.RoleFleet,
		refresh:  briskly,
		show:     showJob,
		actions:  jobActions,
	},
	{path: "/commands/jobs/{id}/output/{minion}", template: "output", role: cloud.RoleFleet, show: showOutput},
	{path: "/commands/scripts", template: "scripts", role: cloud.RoleFleet, refresh: calmly, show: showScripts},
	{path: "/commands/new-script", template: "script", role: cloud.RoleFleet, show: showScript, actions: scriptActions},
	{
		path:     "/commands/scripts/{name}",
		template: "script",
		role:     cloud.RoleFleet,
		show:     showScript,
		actions:  scriptActions,
	},
	{
		path:     "/commands/keys",
		template: "keys",
		role:     cloud.RoleFleet,
		refresh:  calmly,
		show:     showKeys,
		actions:  keyActions,
	},
}

var missingPage = page{template: "failure", show: func(v *pageRequest) (any, error) {
	return nil, refuse(http.StatusNotFound, "There is no page at %s.", v.URL.Path)
}}
