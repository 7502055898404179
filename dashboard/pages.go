package dashboard

import (
	"net/http"
	"time"

	"github.com/ferry/ferry/internal/cloud"
)

// These are the intervals at which an open page is read again. A page whose refresh is zero stays as it was
// loaded.
const (
	fastRefresh = 300 * time.Millisecond
	slowRefresh = 2 * time.Second
)

// page is one URL. Its forms post to that same URL, so that a refusal is shown beside what was typed.
type page struct {
	path, template string
	// role is checked only to give a clear refusal. The API enforces access.
	role    string
	refresh time.Duration
	// show returns what the template needs.
	show func(*pageRequest) (any, error)
	// actions maps each value of the form field "do" to its action.
	actions map[string]action
}

// action handles a form. It returns the URL to go to next, or "" to stay on the page.
type action func(*pageRequest) (next string, err error)

var pages = []page{
	{path: "/{$}", template: "overview", refresh: slowRefresh, show: showOverview},

	{path: "/servers", template: "servers", refresh: slowRefresh, show: showServers},
	{path: "/servers/{server}", template: "server", refresh: slowRefresh, show: showServer, actions: serverActions},
	{path: "/servers/{server}/console", template: "console", refresh: slowRefresh, show: showConsole},
	{
		path:     "/servers/{server}/resize",
		template: "resize",
		role:     cloud.RoleMember,
		show:     showResize,
		actions:  startMoveActions,
	},
	{
		path:     "/servers/{server}/migrate",
		template: "migrate",
		role:     cloud.RoleAdmin,
		show:     showMigrate,
		actions:  startMoveActions,
	},
	{
		path:     "/servers/{server}/revert",
		template: "revert",
		role:     cloud.RoleMember,
		show:     showRevert,
		actions:  map[string]action{"revert": revertMove},
	},

	{path: "/moves", template: "moves", refresh: slowRefresh, show: showMoves},
	{path: "/moves/{move}", template: "move", refresh: fastRefresh, show: showMove, actions: moveActions},

	{path: "/hosts", template: "hosts", role: cloud.RoleAdmin, refresh: slowRefresh, show: showHosts},
	{path: "/hosts/{host}", template: "host", role: cloud.RoleAdmin, refresh: slowRefresh, show: showHost},
	{
		path:     "/host-operations",
		template: "host_operations",
		role:     cloud.RoleAdmin,
		refresh:  slowRefresh,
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
		refresh:  fastRefresh,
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
	{path: "/commands/jobs", template: "jobs", role: cloud.RoleFleet, refresh: slowRefresh, show: showJobs},
	{
		path:     "/commands/jobs/{id}",
		template: "job",
		role:     cloud.RoleFleet,
		refresh:  fastRefresh,
		show:     showJob,
		actions:  jobActions,
	},
	{path: "/commands/jobs/{id}/output/{minion}", template: "output", role: cloud.RoleFleet, show: showOutput},
	{path: "/commands/scripts", template: "scripts", role: cloud.RoleFleet, refresh: slowRefresh, show: showScripts},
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
		refresh:  slowRefresh,
		show:     showKeys,
		actions:  keyActions,
	},
}

var missingPage = page{template: "failure", show: func(v *pageRequest) (any, error) {
	return nil, refuse(http.StatusNotFound, "There is no page at %s.", v.URL.Path)
}}
