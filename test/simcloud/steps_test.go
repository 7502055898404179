package simcloud_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// scenario prepares a server, and returns a function that starts the operations under test.
type scenario struct {
	name    string
	prepare func(c *cloud) (begin func())
}

func (c *cloud) create(image string) Server {
	s := c.admin.Create("server", "small", image, "")
	c.waitUntilIdle()
	return s
}

func (c *cloud) accepts(s Server, action string) {
	reply := s.Act(action)
	require.Less(c.t, reply.Status, 300, "%s", reply.Body)
}

// actionScenario returns a scenario that tests the last action. The actions before it are its preparation.
func actionScenario(name string, actions ...string) scenario {
	return scenario{name, func(c *cloud) func() {
		s := c.create(c.image)
		for _, action := range actions[:len(actions)-1] {
			c.accepts(s, action)
			c.waitUntilIdle()
		}
		return func() { c.accepts(s, actions[len(actions)-1]) }
	}}
}

var moveScenarios = []scenario{
	actionScenario("resize", ResizeTo("large")),
	actionScenario("confirm", ResizeTo("large"), Confirm),
	actionScenario("revert", ResizeTo("large"), Revert),
	actionScenario("resize stopped", Stop, ResizeTo("large")),
	actionScenario("revert stopped", Stop, ResizeTo("large"), Revert),
}

var liveScenarios = []scenario{
	actionScenario("live", MigrateLive),
	actionScenario("live paused", Pause, MigrateLive),
	{"live without the image, past a host that refuses", func(c *cloud) func() {
		image := c.admin.NewImage("raw", []byte(rand.Text()))
		s := c.admin.Create("server", "small", image, `, "host": "host1"`)
		c.waitUntilIdle()
		c.forgetImage(image)
		c.hosts["host2"].fail("Rebase", 1)
		return func() { c.accepts(s, MigrateLive) }
	}},
}

// requestScenario is actionScenario for requests of any kind.
func requestScenario(name string, requests ...func(Server) Reply) scenario {
	return scenario{name, func(c *cloud) func() {
		image, _ := c.admin.Upload(`{"name": "agent", "disk_format": "raw", "hw_qemu_guest_agent": "yes"}`, []byte("bytes"))
		s := c.create(image)
		send := func(request func(Server) Reply) {
			reply := request(s)
			require.Less(c.t, reply.Status, 300, "%s", reply.Body)
		}
		for _, request := range requests[:len(requests)-1] {
			send(request)
			c.waitUntilIdle()
		}
		return func() { send(requests[len(requests)-1]) }
	}}
}

func growLive(s Server) Reply { return s.ResizeLive("large", `, "grow_filesystem": true`) }

var liveResizeScenarios = []scenario{
	requestScenario("live resize", growLive),
	requestScenario("live confirm", growLive, func(s Server) Reply { return s.Act(Confirm) }),
	requestScenario("live revert", growLive, func(s Server) Reply { return s.Act(Revert) }),
}

var liveResizePastARefusal = scenario{"live resize without the image, past a host that refuses", func(c *cloud) func() {
	image := c.admin.NewImage("raw", []byte(rand.Text()))
	s := c.admin.Create("server", "small", image, `, "host": "host1"`)
	c.waitUntilIdle()
	c.forgetImage(image)
	c.hosts["host2"].fail("Rebase", 1)
	return func() { s.ResizeLive("large", "").Want(http.StatusAccepted) }
}}

var keepingWrites = requestScenario("keep the writes",
	func(s Server) Reply { return s.Act(ResizeTo("large")) }, func(s Server) Reply {
		return s.Decide("revert", keepWrites)
	})

// evacuationWithADonor leaves the server's base only on the dead host and on host3, which is disabled. The
// destination has to fetch it from host3.
var evacuationWithADonor = scenario{"evacuate", func(c *cloud) func() {
	c.setService("host3", `{"status": "enabled"}`)
	image := c.admin.NewImage("raw", []byte(rand.Text()))
	c.admin.Create("donor", "small", image, `, "host": "host3"`)
	s := c.admin.Create("server", "small", image, `, "host": "host1"`)
	c.waitUntilIdle()
	c.forgetImage(image)
	c.setService("host3", `{"status": "disabled"}`)
	c.loseHost("host1")
	return func() {
		Until(c.t, "host3 has reported its base", func() bool { return evacuate(s, false).Status == http.StatusAccepted })
	}
}}

const failedStart = "migrate to a host that cannot clean up"

var otherScenarios = []scenario{
	{"create", func(c *cloud) func() { return func() { c.admin.Create("server", "small", c.image, "") } }},
	actionScenario("stop", Stop),
	actionScenario("start", Stop, Start),
	{"delete", func(c *cloud) func() {
		s := c.create(c.image)
		c.accepts(s, Migrate)
		c.waitUntilIdle()
		c.setService("host1", `{"forced_down": true}`)
		return func() { s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent) }
	}},
	{"migrate without the image", func(c *cloud) func() {
		image := c.admin.NewImage("raw", []byte(rand.Text()))
		s := c.create(image)
		c.forgetImage(image)
		return func() { c.accepts(s, Migrate) }
	}},
	{"migrate past a host that refuses", func(c *cloud) func() {
		s := c.create(c.image)
		c.hosts["host2"].fail("Rebase", 1)
		return func() { c.accepts(s, Migrate) }
	}},
	{failedStart, func(c *cloud) func() {
		s := c.create(c.image)
		c.hosts["host2"].fail("Start", 1)
		c.hosts["host2"].fail("Undefine", 1)
		return func() { c.accepts(s, Migrate) }
	}},
	{"adopt", func(c *cloud) func() {
		c.defineForeign("host1")
		return func() { c.admin.Post("/ferry/v1/hosts/host1/adoptions", `{"all": true}`).Want(http.StatusOK) }
	}},
	{"repair a domain", func(c *cloud) func() {
		s := c.create(c.image)
		c.accepts(s, Stop)
		c.waitUntilIdle()
		require.NoError(c.t, c.hosts["host1"].plain.Hypervisor.Undefine(c.t.Context(), s.ID))
		return func() { c.runDoctor(`{"repair": true}`) }
	}},
	{"repair a directory", func(c *cloud) func() {
		s := c.create(c.image)
		require.NoError(c.t,
			os.WriteFile(filepath.Join(c.dir, "host1", "instances", s.ID+".1-1", "root.7.qcow2"), nil, 0o600))
		return func() { c.runDoctor(`{"repair": true}`) }
	}},
}

// driverCall is the first call of a method on a host during a step.
type driverCall struct{ host, method string }

// target is a step, and the driver calls that it made in a run with no faults.
type target struct {
	step, host string
	calls      []driverCall
}

// trial is one run of a scenario, in which a fault is injected into the first attempt at one step.
type trial struct {
	*cloud
	interceptor *interceptor
	// later receives functions that only the test's own goroutine may run.
	later    chan func()
	injected atomic.Bool
}

// stepFault is a fault to inject. Its inject function is called in place of an attempt at a step.
type stepFault struct {
	name   string
	inject func(r *trial, ctx context.Context, at runner.Attempt, work func() error) error
	// A harmless fault must not change how the operations end. With flakyUndo, every undo fails once after it
	// has taken effect.
	harmless, flakyUndo bool
}

var errInjected = errors.New("an injected failure")

func failAfter(_ *trial, _ context.Context, _ runner.Attempt, work func() error) error {
	_ = work()
	return errInjected
}

// meanwhile returns a fault in which a user acts after a step has taken effect, but before that is recorded.
func meanwhile(name string, do func(c *cloud, s Server)) stepFault {
	return stepFault{name: name, inject: func(r *trial, _ context.Context, at runner.Attempt, work func() error) error {
		err, done := work(), make(chan struct{})
		r.later <- func() { defer close(done); do(r.cloud, Server{User: r.admin, ID: at.Subject}) }
		<-done
		return err
	}}
}

var stepFaults = []stepFault{
	{
		name:   "fails before its effect",
		inject: func(*trial, context.Context, runner.Attempt, func() error) error { return errInjected },
	},
	{name: "fails after its effect", inject: failAfter},
	{name: "fails, and so do the undos", inject: failAfter, flakyUndo: true},
	{
		name:     "runs twice",
		harmless: true,
		inject: func(_ *trial, _ context.Context, _ runner.Attempt, work func() error) error {
			return cmp.Or[error](work(), fault.New(fault.Unavailable, "its outcome was lost"))
		},
	},
	{
		name:     "loses its conductor",
		harmless: true,
		inject: func(r *trial, ctx context.Context, _ runner.Attempt, work func() error) error {
			err := work()
			r.later <- func() { r.interceptConductor(r.interceptor) }
			<-ctx.Done()
			return err
		},
	},
	meanwhile("meets a delete", func(_ *cloud, s Server) {
		if s.Do(http.MethodDelete, "servers/"+s.ID, "").Status == http.StatusNotFound {
			s.VolumeByID(s.ID).Act(`{"os-force_delete": {}}`)
		}
	}),
	meanwhile("meets a cancel", func(c *cloud, s Server) {
		if latest := migration(s); latest.Body != nil {
			s.Post("/ferry/v1/moves/"+latest.Text("uuid")+"/cancel", "")
		}
	}),
}

func callFaults(call driverCall) []stepFault {
	during := func(
		replace func(r *trial, call func() error) error,
	) func(*trial, context.Context, runner.Attempt, func() error) error {
		return func(r *trial, _ context.Context, _ runner.Attempt, work func() error) error {
			h := r.hosts[call.host]
			h.around.Store(new(func(method string, real func() error) error {
				if method != call.method {
					return real()
				}
				h.around.Store(nil)
				return replace(r, real)
			}))
			defer h.around.Store(nil)
			return work()
		}
	}
	name := call.method + " on " + call.host
	return []stepFault{
		{
			name:      "has " + name + " fail",
			flakyUndo: true,
			inject:    during(func(*trial, func() error) error { return errInjected }),
		},
		{name: "loses its agent after " + name, harmless: true, inject: during(func(r *trial, real func() error) error {
			_ = real()
			// From here on the agent's calls have no effect, and it is stopping, so it journals no outcome.
			dead := fault.New(fault.Unavailable, "the agent is dead")
			h := r.hosts[call.host]
			h.around.Store(new(func(string, func() error) error { return dead }))
			stopping := make(chan struct{})
			r.later <- func() {
				r.cancels[call.host]()
				close(stopping)
				r.stops[call.host]()
				h.around.Store(nil)
				r.startAgent(call.host)
			}
			<-stopping
			return dead
		})},
	}
}

// run plays a scenario to its end, checks the cloud, and empties it. It returns how the operations ended.
func (r *trial) run(
	s scenario, around func(context.Context, runner.Attempt, func() error) error,
) (endings []operationdb.State) {
	begin := s.prepare(r.cloud)
	defer r.dropForeign("host1", false)
	earlier, err := db.One[operationdb.Operation](r.backends.DB.Read(r.t.Context()).Order("id DESC"), nil)
	require.NoError(r.t, err)
	operations := func() *gorm.DB {
		since := r.backends.DB.Read(r.t.Context()).Model(&operationdb.Operation{}).Where("id > ?", earlier.ID)
		if s.name == "evacuate" { // Operations that wait for the dead host end only once it is back.
			return since.Where("kind <> 'tidy' AND step <> 'purge'")
		}
		return since
	}
	r.interceptor.around.Store(&around)
	begin()
	for deadline, idle := time.Now().Add(time.Minute), false; !idle && time.Now().Before(deadline); {
		select {
		case do := <-r.later:
			do()
		case <-time.After(5 * time.Millisecond):
			busy, err := db.Exists[operationdb.Operation](operations().Where("state IN ?", operationdb.Unfinished))
			idle = !busy && err == nil
		}
	}
	r.interceptor.around.Store(nil)
	require.NoError(r.t, operations().Order("id").Pluck("state", &endings).Error)
	if s.name == "evacuate" {
		r.reviveHost("host1")
	}

	for _, h := range r.hosts {
		h.hooks.Clear()
	}
	if strings.HasPrefix(s.name, "repair") { // A repair that failed has to be requested again.
		r.runDoctor(`{"repair": true}`)
	}
	r.recovers(r.t)
	if s.name == "evacuate" {
		for _, id := range r.runDoctor(`{}`).Each("findings", "server_id") {
			r.runDoctor(JSONf(`{"discard": %s}`, id))
			r.recovers(r.t)
		}
	}
	r.empty()
	r.setService("host1", `{"status": "enabled"}`)
	return endings
}

// empty deletes every server. One that is stopped is started first, to show what is on its disk.
func (c *cloud) empty() {
	ctx := c.t.Context()
	require.NoError(c.t, c.backends.DB.Tx(ctx, func(tx *gorm.DB) error {
		return tx.Model(&hostdb.Host{}).Where("forced_down").Update("forced_down", false).Error
	}))
	servers, err := db.All[serverdb.Server](c.backends.DB.Read(ctx).Where("vm_state <> 'deleted'"))
	require.NoError(c.t, err)
	for _, server := range servers {
		server = c.comeBack(server)
		s := Server{User: c.admin, ID: server.ID}
		if server.PausedState != "" {
			c.accepts(s, HardReboot)
			c.waitUntilIdle()
		} else if !server.Running && server.Host != "" {
			s.Act(Confirm)
			c.waitUntilIdle()
			c.accepts(s, Start)
			c.waitUntilIdle()
		}
		s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
	}
	c.recovers(c.t)
	c.deleteVolumes()
	// The history has been checked and is dropped, or each check would take longer than the last.
	require.NoError(c.t, c.backends.DB.Tx(ctx, func(tx *gorm.DB) error {
		return errors.Join(tx.Exec("DELETE FROM servers").Error,
			tx.Exec("DELETE FROM moves").Error, tx.Exec("DELETE FROM operations").Error)
	}))
	for _, h := range c.hosts {
		require.NoError(c.t, durable.Remove(filepath.Join(h.cfg.Compute.StatePath, "sim", "power.log")))
	}
}

// discoverSteps runs a scenario with no faults, to learn its steps and their driver calls.
func (r *trial) discoverSteps(s scenario) (targets []*target, endings []operationdb.State) {
	var mu sync.Mutex
	endings = r.run(s, func(_ context.Context, at runner.Attempt, work func() error) error {
		found := &target{step: at.Kind + "/" + at.Step, host: at.Host}
		mu.Lock()
		known := slices.ContainsFunc(targets, func(t *target) bool { return t.step == found.step })
		if !known && !at.Undoing {
			targets = append(targets, found)
		}
		mu.Unlock()
		for name, h := range r.hosts {
			h.around.Store(new(func(method string, real func() error) error {
				mu.Lock()
				call := driverCall{name, method}
				if !slices.Contains(found.calls, call) {
					found.calls = append(found.calls, call)
				}
				mu.Unlock()
				return real()
			}))
			defer h.around.Store(nil)
		}
		return work()
	})
	return targets, endings
}

func (r *trial) try(s scenario, step string, m stepFault) []operationdb.State {
	r.injected.Store(false)
	var undone sync.Map
	defer func() {
		if r.t.Failed() {
			r.t.Fatalf("that was in the scenario %q, when %s %s", s.name, step, m.name)
		}
	}()
	endings := r.run(s, func(ctx context.Context, at runner.Attempt, work func() error) error {
		if at.Undoing && m.flakyUndo {
			if _, again := undone.LoadOrStore(at, true); !again {
				return failAfter(r, ctx, at, work)
			}
		} else if !at.Undoing && at.Kind+"/"+at.Step == step && !r.injected.Swap(true) {
			return m.inject(r, ctx, at, work)
		}
		return work()
	})
	require.True(r.t, r.injected.Load(), "the step was not reached")
	return endings
}

// sharedStep matches the steps that run the same code as those of a cold move or of a live migration.
var sharedStep = regexp.MustCompile(`^(live_move/(check_source|prep_resize|send_base)|return/(check_source|merge)|` +
	`live_resize/(schedule|queue|check_source|prep_resize|send_base|live_precopy|live_migrate|finish_migration|discard|merge))$`)

// firstTry has each step tried in the first scenario that reaches it, or in all of them if EVERY_SCENARIO is
// set, as it is in `make soak`.
func firstTry(tried map[string]bool, step string) bool {
	repeat := tried[step] || sharedStep.MatchString(step)
	tried[step] = true
	return !repeat || os.Getenv("EVERY_SCENARIO") != ""
}

// withEveryScenario adds scenarios that only `make soak` has time for.
func withEveryScenario(always []scenario, more ...scenario) []scenario {
	if os.Getenv("EVERY_SCENARIO") == "" {
		return always
	}
	return slices.Concat(always, more)
}

// The steps are found by watching the scenarios, so a new step is tested with no change here.
// SCENARIO selects scenarios by a regular expression.
func TestEveryStepOfEveryOperationSurvivesEveryFault(t *testing.T) {
	services.Need(t, "a long time")
	t.Parallel()
	var reached, registered sync.Map
	t.Cleanup(func() {
		for step := range registered.Range {
			_, ok := reached.Load(step)
			assert.True(t,
				ok || t.Failed() || os.Getenv("SCENARIO") != "" ||
					strings.Contains(flag.Lookup("test.run").Value.String(), "/"), "no scenario reaches %s", step)
		}
	})
	// The parts run side by side, since they mostly wait.
	for part, scenarios := range map[string][]scenario{
		"apart":              moveScenarios,
		"apart, the others":  otherScenarios,
		"apart, whole hosts": {evacuation(true), draining()},
		"apart, live":        liveScenarios,
		"shared, live":       append(liveScenarios[:2:2], liveResizeScenarios[0]),
		"apart, live resize": append(liveResizeScenarios[:3:3], liveResizePastARefusal),
		"in place": withEveryScenario(moveScenarios,
			append(liveResizeScenarios[:3:3], keepingWrites)...),
		"shared":                      withEveryScenario(moveScenarios, keepingWrites),
		"shared, a dead host":         {evacuation(false), evacuationWithADonor, evacuationAfterAnUpdate},
		"apart, updated hosts":        updateScenarios,
		"apart, snapshots":            snapshotScenarios,
		"apart, promotion":            {promotion, hostEvacuation},
		"apart, standbys":             standbyScenarios,
		"apart, backups":              backupScenarios,
		"apart, images":               imageScenarios,
		"apart, rebuilds":             rebuildScenarios,
		"apart, volumes":              volumeScenarios,
		"apart, attachments":          attachScenarios,
		"apart, forced detaches":      forcedDetachScenarios,
		"apart, retypes":              retypeScenarios,
		"apart, volume repairs":       append(volumeRepairScenarios, evacuationWithCeph),
		"apart, interfaces":           interfaceScenarios,
		"on OVN":                      bindingScenarios,
		"apart, fences":               {fenceScenario},
		"apart, servers with volumes": serverVolumeScenarios,
	} {
		if len(scenarios) == 0 {
			continue
		}
		t.Run(part, func(t *testing.T) {
			layout, _, isFurther := strings.Cut(part, ",")
			settings := []string{
				"log.level=error", withCeph,
				"resize.same_host=" + map[bool]string{true: "prefer", false: "never"}[layout == "in place"],
			}
			switch part {
			case "apart, interfaces":
				settings = append(settings, oneNetwork, SimulatedOVN)
			case "on OVN":
				settings = append(settings, SimulatedOVN, `network.ovn_repair_interval="1s"`)
			}
			c := newCloud(t, 3, settings...)
			if layout == "shared" {
				c.share()
			}
			r := &trial{cloud: c, interceptor: &interceptor{}, later: make(chan func())}
			c.interceptConductor(r.interceptor)
			tried, trials := map[string]bool{}, 0
			if isFurther { // The steps of a plain move are tried by the subtests with no comma in their names.
				targets, _ := r.discoverSteps(actionScenario("confirm", Migrate, Confirm))
				moving, _ := r.discoverSteps(moveScenarios[0])
				for _, target := range append(targets, moving...) {
					tried[target.step] = true
				}
			}
			for _, s := range scenarios {
				only := os.Getenv("SCENARIO")
				if only != "" && !regexp.MustCompile(only).MatchString(s.name) {
					continue
				}
				targets, undisturbed := r.discoverSteps(s)
				for _, target := range targets {
					// Nothing waits for the cleanup of a dead host, so this scenario reaches its steps only by chance.
					// Another scenario covers them.
					if s.name == "evacuate" && strings.HasPrefix(target.step, "tidy/") {
						continue
					}
					reached.Store(target.step, true)
					if !firstTry(tried, target.step) {
						continue
					}
					faults := slices.Clone(stepFaults)
					for _, call := range target.calls {
						faults = append(faults, callFaults(call)...)
					}
					for _, m := range faults {
						want, endings := undisturbed, r.try(s, target.step, m)
						// An agent that dies in a start never learns that it failed. The guest may have run, so the move
						// stands.
						if s.name == failedStart && m.name == "loses its agent after Start on host2" {
							want = []operationdb.State{operationdb.Done}
						}
						trials++
						if m.harmless {
							require.Equal(t, want, endings, "in the scenario %q, when %s %s", s.name, target.step, m.name)
						}
					}
				}
			}
			for step := range r.interceptor.steps.Range {
				registered.Store(step, true)
			}
			t.Logf("%d trials", trials)
		})
	}
}
