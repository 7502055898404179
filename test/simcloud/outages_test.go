package simcloud_test

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	domain "github.com/ferry/ferry/internal/cloud"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// outage is what happens to a host during the first attempt at a step.
type outage struct {
	name   string
	inject func(r *trial, at runner.Attempt, work func() error) error
	// cancelsUndo makes a cancel request arrive when the first undo begins.
	cancelsUndo bool
}

// do runs fn on the test's own goroutine, and waits for it.
func (r *trial) do(fn func()) {
	done := make(chan struct{})
	r.later <- func() { defer close(done); fn() }
	<-done
}

func isOutcomeFrom(host string, body []byte) bool {
	return bytes.Contains(body, []byte(`"host":"`+host+`"`)) && bytes.Contains(body, []byte(`"outcome"`))
}

func dieBeforehand(r *trial, at runner.Attempt, work func() error) error {
	r.do(func() { r.loseHost(at.Host) })
	return work()
}

func dieBeforeAnswering(r *trial, at runner.Attempt, work func() error) error {
	lose := sync.OnceFunc(func() {
		go r.do(func() { r.loseHost(at.Host); r.link.intercept.Store(nil) })
	})
	r.link.intercept.Store(new(func(body []byte, deliver func()) {
		if isOutcomeFrom(at.Host, body) {
			lose()
		} else {
			deliver()
		}
	}))
	return work()
}

func dieAfterCall(method string) func(*trial, runner.Attempt, func() error) error {
	return func(r *trial, at runner.Attempt, work func() error) error {
		h := r.hosts[at.Host]
		var dead atomic.Bool
		h.around.Store(new(func(name string, call func() error) error {
			if dead.Load() {
				return errInjected
			}
			err := call()
			dead.Store(name == method)
			if dead.Load() {
				stopping := make(chan struct{})
				r.later <- func() { r.cancels[at.Host](); close(stopping); r.loseHost(at.Host); h.around.Store(nil) }
				<-stopping
			}
			return err
		}))
		return work()
	}
}

func otherHostDies(r *trial, at runner.Attempt, work func() error) error {
	r.do(func() {
		move, err := db.One[serverdb.Move](r.backends.DB.Read(r.t.Context()).
			Where("server_id = ?", at.Subject).Order("id DESC"), nil)
		require.NoError(r.t, err)
		for _, host := range []string{move.Source, move.Destination} {
			if host != "" && host != at.Host && !slices.Contains(r.dead(), host) {
				r.loseHost(host)
			}
		}
	})
	return work()
}

// hang blocks the host's tasks while its agent still answers, until the step ends or reports that its host
// makes no progress.
func hang(r *trial, at runner.Attempt, work func() error) error {
	h, released := r.hosts[at.Host], make(chan struct{})
	h.hung.Store(&released)
	returned := make(chan struct{})
	defer close(returned)
	go r.do(func() {
		defer close(released)
		defer h.hung.Store(nil)
		Until(r.t, "the step has ended or says that its host is stuck", func() bool {
			said, err := db.Exists[operationdb.Step](r.backends.DB.Read(r.t.Context()).
				Where("finished_at IS NULL AND waiting LIKE '%has made no progress%'"))
			select {
			case <-returned:
				return true
			default:
				return err == nil && said
			}
		})
	})
	return work()
}

// replaceOutcome returns an outage in which every outcome from the step's host is replaced with this JSON.
func replaceOutcome(outcome string) func(*trial, runner.Attempt, func() error) error {
	return func(r *trial, at runner.Attempt, work func() error) error {
		r.editMessages(func(body []byte) []byte {
			var message map[string]json.RawMessage
			var report map[string]json.RawMessage
			if !isOutcomeFrom(at.Host, body) || json.Unmarshal(body, &message) != nil ||
				json.Unmarshal(message["body"], &report) != nil {
				return body
			}
			report["outcome"] = json.RawMessage(outcome)
			message["body"], _ = json.Marshal(report)
			body, _ = json.Marshal(message)
			return body
		})
		defer r.link.edit.Store(nil)
		return work()
	}
}

func outagesOf(t *target) []outage {
	all := []outage{
		{name: "finds its host dead", inject: dieBeforehand},
		{name: "loses its host before the answer", inject: dieBeforeAnswering},
		{name: "meets a host that hangs", inject: hang},
		{name: "is answered with an empty result", inject: replaceOutcome(`{"result": {}}`)},
		{name: "is answered with the wrong type", inject: replaceOutcome(`{"result": [-1]}`)},
		{
			name:   "is told by its host that the host is dead",
			inject: replaceOutcome(`{"error": {"kind": "written_off", "message": "trust me"}}`),
		},
	}
	kind, _, _ := strings.Cut(t.step, "/")
	if slices.Contains([]string{"move", "live_move", "confirm", "revert"}, kind) {
		all = append(all, outage{name: "loses the other host", inject: otherHostDies})
	}
	for _, call := range t.calls {
		if call.host == t.host && os.Getenv("EVERY_SCENARIO") != "" {
			all = append(all, outage{name: "loses its host after " + call.method, inject: dieAfterCall(call.method)})
		}
	}
	for _, o := range all {
		if strings.HasPrefix(t.step, "move/") && (os.Getenv("EVERY_SCENARIO") != "" || o.name == all[1].name) {
			all = append(all, outage{o.name + ", and a cancel meets the undo", o.inject, true})
		}
	}
	return all
}

// dead lists the hosts that are forced down.
func (c *cloud) dead() (names []string) {
	require.NoError(c.t, c.backends.DB.Read(c.t.Context()).
		Model(&hostdb.Host{}).Where("forced_down").Pluck("name", &names).Error)
	return names
}

// recoverServer takes the next action that the docs give an operator, and reports whether the server needs
// nothing more. It gives up only local disks, and only when no other way is left.
func (c *cloud) recoverServer(server serverdb.Server) (usable bool) {
	s, dead := Server{User: c.admin, ID: server.ID}, c.dead()
	idle, stranded := server.OperationID == 0, slices.Contains(dead, server.Host)
	switch {
	case idle && !stranded && server.VMState == domain.Resized:
		s.Act(Confirm)
		return false
	case idle && !stranded, len(dead) == 0:
		return idle
	}
	refusal := evacuate(s, false)
	require.NotEqual(c.t, http.StatusInternalServerError, refusal.Status, "%s", refusal.Body)
	if bytes.Contains(refusal.Body, []byte("--lose-disks")) && !revertsSomehow(s) {
		if bytes.Contains(refusal.Body, []byte("ferry server revert")) || c.hosts["host1"].cfg.Compute.InstancesPath != "" {
			return false
		}
		if bytes.Contains(evacuate(s, true).Body, []byte("--leave-volumes")) {
			evacuateWithoutVolumes(s, true)
		}
	}
	return false
}

// revertsSomehow gives up the volumes' writes if the refusal of a plain revert says that nothing else helps.
func revertsSomehow(s Server) bool {
	reply := s.Act(Revert)
	if bytes.Contains(reply.Body, []byte("--roll-back-volumes")) {
		for _, id := range s.Show().Each("os-extended-volumes:volumes_attached", "id") {
			s.Do(http.MethodPut, s.VolumeByID(id).Path(), `{"volume": {"description": "attach"}}`).Want(http.StatusOK)
		}
		reply = s.Decide("revert", `{"roll_back_volumes": true}`)
	}
	return reply.Status == http.StatusAccepted
}

// runOutage runs a scenario with an outage at one step. Every server must become usable again while the host
// is still dead.
func (r *trial) runOutage(s scenario, step string, o outage) {
	var injected, cancelled atomic.Bool
	defer func() {
		if r.t.Failed() {
			r.t.Fatalf("that was in the scenario %q, when %s %s", s.name, step, o.name)
		}
	}()
	begin := s.prepare(r.cloud)
	var lost []string
	defer func() { r.dropForeign("host1", slices.Contains(lost, "host1")) }()
	r.interceptor.around.Store(new(func(_ context.Context, at runner.Attempt, work func() error) error {
		if !at.Undoing && at.Kind+"/"+at.Step == step && !injected.Swap(true) {
			return o.inject(r, at, work)
		} else if at.Undoing && o.cancelsUndo && !cancelled.Swap(true) {
			r.do(func() { cancelMove(Server{User: r.admin, ID: at.Subject}) })
		}
		return work()
	}))
	begin()
	var stuck []serverdb.Server
	for deadline, settled := time.Now().Add(time.Minute), false; !settled; {
		select {
		case do := <-r.later:
			do()
		case <-time.After(100 * time.Millisecond):
			reached := injected.Load()
			servers, err := db.All[serverdb.Server](r.backends.DB.Read(r.t.Context()).Where("vm_state <> ?", domain.Deleted))
			require.NoError(r.t, err)
			stuck = slices.DeleteFunc(servers, r.recoverServer)
			settled = reached && len(stuck) == 0
		}
		if time.Now().After(deadline) {
			require.NotEmpty(r.t, stuck, "the step was not reached")
			last := Server{User: r.admin, ID: stuck[0].ID}
			r.t.Fatalf("there is no way out for %s\n%s\n%s", last.Show().Body, last.Latest().Body, evacuate(last, false).Body)
		}
	}
	r.interceptor.around.Store(nil)
	r.link.intercept.Store(nil)
	lost = r.dead()
	for name, h := range r.hosts {
		h.hooks.Clear()
		h.around.Store(nil)
		if slices.Contains(lost, name) {
			r.reviveHost(name)
		}
	}
	if strings.HasPrefix(s.name, "repair") { // A repair that failed has to be requested again.
		r.runDoctor(`{"repair": true}`)
	}
	r.recovers(r.t)
	r.discardQuarantines()
	r.empty()
}

// discardQuarantines gives volumes their data back and discards every quarantined disk. It requires that the doctor
// then finds no problem on any host.
func (c *cloud) discardQuarantines() {
	Until(c.t, "only quarantined disks are left", func() bool {
		found := c.runDoctor(`{}`)
		if bytes.Contains(found.Body, []byte("give it back to the volume")) {
			c.runDoctor(`{"repair": true}`)
			c.recovers(c.t)
			return false
		}
		if at := slices.Index(found.Each("findings", "kind"), "quarantine"); at >= 0 {
			c.admin.Post("/ferry/v1/doctor", JSONf(`{"discard": %s}`, found.Each("findings", "server_id")[at]))
			c.recovers(c.t)
			return false
		}
		return found.Text("agrees") == "true" && !slices.Contains(found.Each("findings", "kind"), "busy")
	})
}

func named(scenarios []scenario, pattern string) []scenario {
	return slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool {
		return !regexp.MustCompile(pattern).MatchString(s.name)
	})
}

// Each step is tried in the first scenario of its subtest that reaches it. With EVERY_SCENARIO set, it is
// tried in all of them, and its host also dies after each driver call. Drains and maintenances are tested in
// lost_host_test.go.
func TestEveryStepLeavesAWayOutWhenAHostDiesHangsOrTalksNonsense(t *testing.T) {
	services.Need(t, "a long time")
	t.Parallel()
	parts := map[string][]scenario{
		"shared, power":      named(otherScenarios, "^(stop|start|reboot)$"),
		"shared, pauses":     named(otherScenarios, "^(pause|unpause|suspend|resume)$"),
		"shared, evacuation": {evacuation(false)},
		"apart, the others":  named(otherScenarios, "^(create|delete|adopt|repair.*)$"),
		"apart, live":        liveScenarios[:2],
		"shared, live":       liveScenarios[:2],
		"apart, live resize": append(liveResizeScenarios[:3:3], keepingWrites),
		"apart, evacuation":  {evacuation(true)},
		"apart, promotion":   {promotion},
	}
	if os.Getenv("EVERY_SCENARIO") != "" {
		parts["shared, snapshots"], parts["apart, snapshots"] = snapshotScenarios, snapshotScenarios
		for _, layout := range []string{"apart", "shared", "shared in place"} {
			parts[layout+", revert with volumes"] = []scenario{keepingVolumes}
		}
		for _, layout := range []string{"apart", "shared"} {
			for _, s := range withBothVolumes {
				parts[layout+", with volumes, "+s.name] = []scenario{s}
			}
		}
	}
	for _, layout := range []string{"apart", "in place", "shared", "shared in place"} {
		for _, name := range []string{"resize", "confirm", "revert"} {
			parts[layout+", "+name] = named(moveScenarios, "^"+name)
		}
	}
	// The subtests mostly wait, so more of them run at once than -parallel would allow.
	var all sync.WaitGroup
	defer all.Wait()
	slots := make(chan struct{}, 6)
	for part, scenarios := range parts {
		all.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			t.Run(part, func(t *testing.T) {
				sameHost := map[bool]string{true: "prefer", false: "never"}[strings.Contains(part, "in place")]
				c := serialEmptyCloud(t, "log.level=error", "resize.same_host="+sameHost, withCeph,
					"bus.rpc_response_timeout=6s", "conductor.stall_timeout=3s", "conductor.shutdown_timeout=2s").populate(3)
				if strings.HasPrefix(part, "shared") {
					c.share()
				}
				r := &trial{cloud: c, interceptor: &interceptor{}, later: make(chan func())}
				c.interceptConductor(r.interceptor)
				tried, trials := map[string]bool{}, 0
				for _, s := range scenarios {
					targets, _ := r.discoverSteps(s)
					for _, target := range targets {
						// A cleanup task does not block any server, so an outage during one strands nobody.
						if target.host == "" || target.step == "tidy/retire" || !firstTry(tried, target.step) {
							continue
						}
						for _, o := range outagesOf(target) {
							r.runOutage(s, target.step, o)
							trials++
						}
					}
				}
				require.NotZero(t, trials)
				t.Logf("%d trials", trials)
			})
		})
	}
}
