package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/natural"
)

var hostOperationTitles = map[string]string{
	string(hostop.Drain): "Drain", string(hostop.Restore): "Restore", string(hostop.Maintain): "Maintain",
}

func showHostOperations(v *pageRequest) (any, error) {
	v.Title = "Host operations"
	read := func(p client.Page) ([]client.HostOperation, error) { return v.api.HostOperationsPage(v.Context(), p) }
	return readPage(v, "after", pageSize, read, func(op client.HostOperation) string { return op.ID })
}

// hostRequest reads a host operation's options from the query. Showing the plan and starting it use the same
// query.
func hostRequest(v *pageRequest) (client.HostRequest, error) {
	parallel, parallelErr := v.intField("parallel")
	unavailable, err := v.intField("max_unavailable")
	request := client.HostRequest{
		Kind:           v.Field("kind"),
		Target:         v.Field("target"),
		TargetType:     v.Field("target_type"),
		Mode:           v.Field("mode"),
		Parallel:       parallel,
		Life:           v.Field("life"),
		Partial:        v.Field("partial") != "",
		ConfirmPending: v.Field("confirm_pending") != "",
		Return:         v.Field("return") != "",
		Script:         v.Field("script"),
		Reboot:         v.Field("reboot") != "",
		Check:          v.Field("check"),
		MaxUnavailable: unavailable,
	}
	if text := v.Field("stop_by"); text != "" {
		stopBy, parseErr := time.Parse("2006-01-02T15:04", text)
		request.StopBy = &stopBy
		if parseErr != nil {
			err = refuse(http.StatusBadRequest, "stop_by must look like 2030-01-31T06:00, which %q does not.", text)
		}
	}
	return request, cmp.Or(parallelErr, err)
}

type hostPlanPage struct {
	Verb    string
	Scripts []client.Script
	// Plan is nil until the form has enough fields filled in, and if the request is refused.
	Plan    *client.HostPlan
	Refusal *client.Error
	Hosts   string
	Moves   listing[client.HostMove]
}

func showHostPlan(v *pageRequest) (any, error) {
	request, refusal := hostRequest(v)
	p := hostPlanPage{Verb: hostOperationTitles[request.Kind]}
	isMaintenance := request.Kind == string(hostop.Maintain)
	v.Title = p.Verb + " " + cmp.Or(request.Target, "hosts")
	if p.Verb == "" {
		return nil, refuse(http.StatusBadRequest, "kind must be drain, restore or maintain, which %q is not.", request.Kind)
	}
	var scriptsErr, pageErr error
	if isMaintenance {
		p.Scripts, scriptsErr = latestScripts(v)
	}
	// A link from a host's page carries only the target, which is not enough to plan a maintenance.
	if refusal == nil && request.Target != "" && (!isMaintenance || v.Form.Has("script")) {
		var plan client.HostPlan
		plan, refusal = v.api.PlanHostOperation(v.Context(), request)
		if refusal == nil {
			p.Plan, p.Hosts = &plan, natural.Abbreviate(plan.Hosts)
			p.Moves, pageErr = slicePage(v, "from", pageSize, urgentFirst(plan.Moves))
		}
	}
	p.Refusal = asClientError(refusal)
	return p, cmp.Or(scriptsErr, pageErr)
}

// urgentFirst keeps what is stuck or under way on the first page of a long list.
func urgentFirst(moves []client.HostMove) []client.HostMove {
	if len(moves) > pageSize {
		slices.SortStableFunc(moves, func(a, b client.HostMove) int { return byUrgency(a.Phase, b.Phase) })
	}
	return moves
}

func startHostOperation(v *pageRequest) (string, error) {
	request, err := hostRequest(v)
	if err != nil {
		return "", err
	}
	// The plan's form names the scripts as they were when the plan was shown, so that those versions run.
	request.Script = cmp.Or(v.Field("planned_script"), request.Script)
	request.Check = cmp.Or(v.Field("planned_check"), request.Check)
	request.Life = cmp.Or(v.Field("planned_life"), request.Life)
	request.ScriptSHA256 = v.Field("script_sha256")
	request.CheckSHA256 = v.Field("check_sha256")
	request.LifeSHA256 = v.Field("life_sha256")
	op, err := v.api.StartHostOperation(v.Context(), request)
	return link("host-operations", op.ID), err
}

type hostOperationPage struct {
	client.HostOperation
	HostTasks   listing[client.HostTurn]
	ServerMoves listing[client.HostMove]
	Runs        listing[client.HostScript]
	Moved       int
	CanResume   bool
}

func (p hostOperationPage) finished() bool { return p.FinishedAt != nil }

func canResume(op client.HostOperation) bool {
	return op.State == string(hostop.Paused) || op.State == string(hostop.Failed)
}

func showHostOperation(v *pageRequest) (any, error) {
	op, err := v.api.HostOperation(v.Context(), v.PathValue("id"))
	v.Title = hostOperationTitles[op.Request.Kind] + " " + op.Request.Target
	tasks, tasksErr := slicePage(v, "hosts_from", pageSize, op.Hosts)
	moves, movesErr := slicePage(v, "from", pageSize, urgentFirst(op.Moves))
	runs, runsErr := slicePage(v, "runs_from", pageSize, op.Scripts)
	p := hostOperationPage{HostOperation: op, HostTasks: tasks, ServerMoves: moves, Runs: runs, CanResume: canResume(op)}
	for _, move := range op.Moves {
		if move.Phase == string(hostop.MoveDone) {
			p.Moved++
		}
	}
	return p, cmp.Or(err, tasksErr, movesErr, runsErr)
}

var hostOperationActions = map[string]action{
	"pause": func(v *pageRequest) (string, error) {
		return "", v.api.PauseHostOperation(v.Context(), v.PathValue("id"))
	},
	"cancel": func(v *pageRequest) (string, error) {
		return "", v.api.CancelHostOperation(v.Context(), v.PathValue("id"))
	},
	"resume": func(v *pageRequest) (string, error) {
		return "", v.api.ResumeHostOperation(v.Context(), v.PathValue("id"), client.ResumeOptions{
			Script: v.Field("script"), Check: v.Field("check"), Life: v.Field("life"),
		})
	},
}
