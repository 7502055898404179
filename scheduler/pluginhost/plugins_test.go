package pluginhost

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/pipeline"
	"github.com/ferry/ferry/scheduler/plugin"
)

type goFilter func(plugin.Request, plugin.Host) (string, error)

func (goFilter) Name() string { return "mine" }

func (f goFilter) Filter(_ context.Context, r plugin.Request, h plugin.Host) (string, error) {
	return f(r, h)
}

type goWeigher func(plugin.Request, plugin.Host) (float64, error)

func (goWeigher) Name() string { return "mine" }

func (w goWeigher) Weigh(_ context.Context, r plugin.Request, h plugin.Host) (float64, error) {
	return w(r, h)
}

type neither struct{}

func (neither) Name() string { return "mine" }

// bench is a pipeline over the hosts a and b, of which a has more free RAM.
type bench struct {
	*testing.T
	pipeline *pipeline.Pipeline
	fleet    *pipeline.Fleet
}

func tryBench(t *testing.T, settings []string, compiled ...plugin.Plugin) (bench, error) {
	cfg := config.Default()
	if err := cfg.Override(append([]string{"scheduler.plugin_timeout=1m"}, settings...)...); err != nil {
		return bench{}, err
	}
	set, err := Load(cfg.Scheduler, compiled, slog.New(slog.DiscardHandler))
	if err != nil {
		return bench{}, err
	}
	t.Cleanup(set.Close)
	p, err := pipeline.New(cfg.Scheduler, set.Plugins)
	if err != nil {
		return bench{}, err
	}
	return bench{t, p, p.NewFleet([]pipeline.Host{
		{Name: "a", Up: true, Enabled: true, Total: cloud.Resources{RAMMiB: 100}},
		{
			Name: "b", Up: true, Enabled: true, Total: cloud.Resources{RAMMiB: 50}, Instances: 3,
			Aggregates: []pipeline.Aggregate{
				{Name: "ssd", Metadata: map[string]string{"tier": "gold, silver", "local_weight_multiplier": "7"}},
			},
		},
		{Name: "down"},
	})}, nil
}

func newBench(t *testing.T, setting string, compiled ...plugin.Plugin) bench {
	b, err := tryBench(t, strings.Split(setting, " & "), compiled...)
	require.NoError(t, err)
	return b
}

const defaults = "log.level=info"

func (b bench) explain(project string) ([]wire.Verdict, error) {
	ranking, err := b.pipeline.Explain(b.Context(), b.fleet,
		&pipeline.Request{Placement: wire.Placement{ProjectID: project}})
	return ranking.Explanation.Hosts, err
}

// failsAlone checks that a decision for the project "bad" fails with the plugin's name, and that the next
// decision succeeds.
func (b bench) failsAlone(cause string) {
	b.Helper()
	_, err := b.explain("bad")
	require.ErrorContains(b, err, "The scheduler plugin mine failed: ")
	assert.ErrorContains(b, err, cause)
	assert.Equal(b, "The scheduler plugin mine failed", fault.From(err).For(false))
	assert.Equal(b, fault.Internal, fault.From(err).Kind, "a build would wait for ever on an unavailable scheduler")
	_, err = b.explain("good")
	assert.NoError(b, err)
}

func TestAGoPluginThatMisbehavesFailsOneDecision(t *testing.T) {
	for cause, misbehave := range map[string]func() (float64, error){
		"it panicked: boom":              func() (float64, error) { panic("boom") },
		"it ended its goroutine":         func() (float64, error) { runtime.Goexit(); return 0, nil },
		"on host a: no inventory":        func() (float64, error) { return 0, errors.New("no inventory") },
		"on host a: NaN is not a weight": func() (float64, error) { return math.NaN(), nil },
		"+Inf is not a weight":           func() (float64, error) { return math.Inf(1), nil },
	} {
		newBench(t, defaults, goWeigher(func(r plugin.Request, _ plugin.Host) (float64, error) {
			if r.Project == "bad" {
				return misbehave()
			}
			return 1, nil
		})).failsAlone(cause)
	}
}

func TestCallsThatHangAreAbandonedUpToALimit(t *testing.T) {
	released := make(chan struct{})
	g := &guard[string]{name: "mine", timeout: time.Millisecond, check: filtering.check}
	g.plugin = func(context.Context, plugin.Request, []plugin.Host) ([]string, error) { <-released; return nil, nil }
	for range maxOverdue {
		_, err := g.ask(t.Context(), plugin.Request{}, nil)
		require.EqualError(t, err,
			"The scheduler plugin mine failed: it gave no answer within 1ms (scheduler.plugin_timeout)")
	}
	_, err := g.ask(t.Context(), plugin.Request{}, nil)
	require.ErrorContains(t, err, "32 earlier calls have still not returned")
	close(released)
	g.timeout = time.Minute
	require.Eventually(t, func() bool {
		_, err := g.ask(t.Context(), plugin.Request{}, nil)
		return err == nil
	}, time.Minute, time.Millisecond)
}

func TestAPluginThatHangsHoldsUpNoOtherDecision(t *testing.T) {
	arrived, released := make(chan struct{}, 2), make(chan struct{})
	b := newBench(t, defaults, goFilter(func(r plugin.Request, _ plugin.Host) (string, error) {
		if r.Project == "slow" {
			arrived <- struct{}{}
			<-released
		}
		return "", nil
	}))
	var slow sync.WaitGroup
	slow.Go(func() { _, _ = b.explain("slow") })
	<-arrived
	hosts, err := b.explain("good")
	require.NoError(t, err)
	assert.Equal(t, "a", hosts[0].Host)
	close(released)
	slow.Wait()
}

func TestAPluginCannotChangeWhatOthersSee(t *testing.T) {
	b := newBench(t, defaults, goFilter(func(r plugin.Request, h plugin.Host) (string, error) {
		seen := strings.Join(h.Metadata["tier"], "+")
		clear(h.Metadata["tier"])
		h.Metadata["tier"], r.Flavor.ExtraSpecs["x"], r.Hints["x"] = nil, "y", nil
		return seen, nil
	}))
	for range 2 {
		hosts, err := b.explain("p")
		require.NoError(t, err)
		assert.Equal(t, wire.Verdict{Host: "b", Filter: "mine", Reason: "is refused by mine: gold+silver"}, hosts[1])
	}
}

func TestOwnersAreNotGivenAPluginsWords(t *testing.T) {
	b := newBench(t, `scheduler.filters=[{name="mine", expression='"not on " + host.name'}]`)
	_, err := b.pipeline.Decide(t.Context(), b.fleet, &pipeline.Request{})
	assert.Equal(t, "No valid host was found. 2 hosts: is refused by mine; 1 host: is down", fault.From(err).For(false))
	assert.ErrorContains(t, err, "a: is refused by mine: not on a")
}

func TestAWeighersMultiplierComesFromItsEntryOrTheAggregate(t *testing.T) {
	servers := goWeigher(func(_ plugin.Request, h plugin.Host) (float64, error) {
		return float64(h.NumInstances) - 10, nil
	})
	for setting, weightOfB := range map[string]float64{
		defaults: 1.5,
		`scheduler.weighers=[{name="mine", multiplier=-2}]`:                                                 -1.5,
		`scheduler.weighers=[{name="mine", disabled=true}]`:                                                 0.5,
		`scheduler.weighers=[{name="mine", multiplier=0}, {name="local", expression="host.num_instances"}]`: 7.5,
	} {
		hosts, err := newBench(t, setting, servers).explain("p")
		require.NoError(t, err)
		weights := map[string]float64{hosts[0].Host: hosts[0].Weight, hosts[1].Host: hosts[1].Weight}
		assert.Equal(t, map[string]float64{"a": 1, "b": weightOfB}, weights, setting)
	}
}

func TestAnExpressionThatFailsAtRunTimeFailsOneDecision(t *testing.T) {
	for expression, cause := range map[string]string{
		`filters=[{name="mine", expression='request.project == "good" || "gold" in host.metadata["tier"]'}]`: "on host a: no such key: tier",
		`filters=[{name="mine", expression='request.project == "good" ? dyn(true) : dyn(1)'}]`:               "gave a int, not a bool or a string",
		`weighers=[{name="mine", expression='request.project == "good" ? 1.0 : 1.0 / 0.0'}]`:                 "+Inf is not a weight",
	} {
		newBench(t, "scheduler."+expression).failsAlone(cause)
	}
}

func TestBadPluginsStopStartUp(t *testing.T) {
	pass := goFilter(func(plugin.Request, plugin.Host) (string, error) { return "", nil })
	for _, test := range []struct {
		setting, cause string
		compiled       []plugin.Plugin
	}{
		{
			setting: `filters=[{name="x", expression="host.memory > 1"}]`,
			cause:   "scheduler.filters: x: ERROR: expression:1:5: undefined field 'memory'",
		},
		{setting: `filters=[{name="x", expression="host.vcpus >"}]`, cause: "Syntax error"},
		{setting: `filters=[{name="x", expression="host.vcpus"}]`, cause: "gives a int, but must give a bool or a string"},
		{setting: `weighers=[{name="x", expression="host.name"}]`, cause: "gives a string, but must give a number"},
		{
			setting: `filters=[{name="x", command=["no-such-program"]}]`,
			cause:   `"no-such-program": executable file not found`,
		},
		{setting: `filters=[{name="x"}]`, cause: "this binary has no such Go plugin"},
		{setting: `filters=[{expression="true"}]`, cause: "every entry needs a name"},
		{setting: `filters=[{name="x", expression="true", command=["sh"]}]`, cause: "both an expression and a command"},
		{setting: `filters=[{name="x", expression="true", multiplier=2}]`, cause: "which is for weighers"},
		{setting: `filters=[{name="RamFilter", expression="true"}]`, cause: "has the name of a built-in filter"},
		{setting: `weighers=[{name="ram", expression="1"}]`, cause: "has the name of a built-in weigher"},
		{`filters=[{name="mine", expression="true"}]`, "two plugins are named mine", []plugin.Plugin{pass}},
		{`filters=[]`, "two plugins are named mine", []plugin.Plugin{pass, pass}},
		{`filters=[]`, "plugin 1 of cli.Main, a pluginhost.neither, is neither", []plugin.Plugin{neither{}}},
	} {
		_, err := tryBench(t, []string{"scheduler." + test.setting}, test.compiled...)
		assert.ErrorContains(t, err, test.cause)
	}
}

// script is a program that passes and weighs every host, but runs misbehaviour for the project "bad".
// It writes its process id to the file starts, and each question to the file asked.
func script(t *testing.T, misbehaviour string) (dir string) {
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "run"), []byte(`cd "${0%/*}"; echo $$ >> starts
while read -r line; do
	echo "$line" >> asked
	id=${line#*:}; id=${id%%,*}
	case $line in
	*'"project":"bad"'*) `+misbehaviour+` ;;
	*) echo '{"id": '$id', "refused": {}, "weights": {"a": 1, "b": 2}}' ;;
	esac
done`), 0o600))
	return dir
}

func entry(role, dir string) string {
	return "scheduler." + role + `=[{name="mine", command=["sh", "` + dir + `/run"]}]`
}

func lines(t *testing.T, dir, name string) []string {
	text, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func TestAProgramIsKeptRunningAndAskedOncePerDecision(t *testing.T) {
	dir := script(t, `echo '{"id": '$id', "refused": {"a": "", "b": "too warm"}}'`)
	b := newBench(t, entry("filters", dir))
	var deciding sync.WaitGroup
	for range 10 {
		deciding.Go(func() {
			_, err := b.explain("good")
			assert.NoError(t, err)
		})
	}
	deciding.Wait()
	_, err := b.pipeline.Decide(t.Context(), b.fleet, &pipeline.Request{Placement: wire.Placement{ProjectID: "bad"}})
	require.EqualError(t, err,
		"No valid host was found. a: is refused by mine: it gave no reason; b: is refused by mine: too warm; down: is down")
	assert.Len(t, lines(t, dir, "starts"), 1)
	asked := lines(t, dir, "asked")
	assert.Len(t, asked, 11)
	assert.NotContains(t, asked[0], "null")
	assert.NotContains(t, asked[0], `"down"`)
}

func TestAProgramThatMisbehavesFailsOneDecision(t *testing.T) {
	answer := func(rest string) string { return `echo '{"id": '$id'` + rest + `}'` }
	for _, test := range []struct{ role, misbehaviour, cause string }{
		{
			"filters", "echo Traceback >&2; echo 'KeyError: tier' >&2; exit 3",
			`it exited with no answer (exit status 3), after saying "KeyError: tier"`,
		},
		{"filters", "echo hello", `its answer "hello" cannot be read`},
		{"filters", `echo '{"id": 99, "refused": {}}'`, `is not one object with "id": 1`},
		{"filters", answer(""), `its answer has no "refused"`},
		{"filters", answer(`, "passed": []`), `unknown field "passed"`},
		{"filters", answer(`, "refused": {"c": "no"}`), `names "c", which is not a host that it was asked about`},
		{"filters", answer(`, "error": "the inventory is away"`), "it reports: the inventory is away"},
		{"filters", "head -c 40000000 /dev/zero", "its answer is longer than 32 MiB"},
		{"weighers", answer(`, "weights": {"a": 1, "b": null}`), `has no number for b in "weights"`},
		{"weighers", answer(`, "weights": {"a": 1, "b": NaN}`), "cannot be read"},
	} {
		newBench(t, entry(test.role, script(t, test.misbehaviour))).failsAlone(test.cause)
	}
}

func TestAProgramThatHangsIsEndedAndStartedAgain(t *testing.T) {
	dir := script(t, "touch hanging; read -r never")
	p, err := newProgram([]string{"sh", dir + "/run"}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	ctx, expire := context.WithCancel(t.Context())
	go func() {
		assert.Eventually(t, func() bool { _, err := os.Stat(dir + "/hanging"); return err == nil },
			time.Minute, time.Millisecond)
		expire()
	}()
	_, err = p.filter(ctx, plugin.Request{Project: "bad"}, nil)
	require.ErrorIs(t, err, context.Canceled)
	_, err = p.filter(t.Context(), plugin.Request{}, nil)
	require.NoError(t, err)
	p.close()
	starts := lines(t, dir, "starts")
	require.Len(t, starts, 2)
	for _, text := range starts {
		pid, err := strconv.Atoi(text)
		require.NoError(t, err)
		assert.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH)
	}
}
