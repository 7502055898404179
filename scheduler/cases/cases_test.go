package cases

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/pipeline"
)

func explain(t *testing.T, c *Case) (*Trial, Result, wire.Explanation) {
	trial, err := c.Prepare(pipeline.Plugins{})
	require.NoError(t, err, c.Name)
	result, explanation, err := trial.Explain(t.Context())
	require.NoError(t, err, c.Name)
	return trial, result, explanation
}

func parse(text string) (c *Case, err error) {
	for c, err = range Read(strings.NewReader(text), config.Default().Scheduler) {
	}
	return c, err
}

// bench/scheduler/nova_oracle.py --seed 1 --count 300 wrote the file, with Nova 26.2.2's own classes.
func TestEveryCaseAgreesWithNova(t *testing.T) {
	packed, err := os.ReadFile("testdata/nova.jsonl.gz")
	require.NoError(t, err)
	lines, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	total := 0
	for c, err := range Read(lines, config.Default().Scheduler) {
		require.NoError(t, err)
		require.NotNil(t, c.Expected)
		total++
		trial, result, explanation := explain(t, c)
		require.NoError(t, c.Compare(result), c.Name)

		best, err := trial.Decide(t.Context())
		require.NoError(t, err)
		require.Len(t, best, min(len(c.Expected.Order), 3))
		for i := range best {
			assert.Equal(t, c.Expected.Order[i], best[i].Host, c.Name)
		}
		require.Len(t, explanation.Hosts, len(c.Hosts))
		for _, v := range explanation.Hosts[len(result.Passed):] {
			if v.Filter != "ignore_hosts" {
				assert.Equal(t, c.Expected.RejectedBy[v.Host][0], v.Filter, "%s: %s", c.Name, v.Host)
			}
		}

		written, err := json.Marshal(Capture(c.Name, trial.pipeline.Settings(), trial.fleet, &trial.request))
		require.NoError(t, err)
		captured, err := parse(string(written))
		require.NoError(t, err)
		_, again, _ := explain(t, captured)
		assert.Equal(t, result, again, "a dump must decide as its cloud does")
	}
	assert.Equal(t, 300, total)
}

func TestAShortCaseTakesTheDefaults(t *testing.T) {
	c, err := parse("\ufeff" +
		`{"hosts": [{"name": "a", "memory_mb": 100}, {"name": "b", "memory_mb": 400}, {"name": "c", "memory_mb": 800, "up": false},
		{"name": "d", "memory_mb": 99}], "request": {"flavor": {"memory_mb": 100}}}`)
	require.NoError(t, err)
	_, result, _ := explain(t, c)
	assert.Equal(t,
		Result{
			Name: "1", Passed: []string{"a", "b"}, Weights: map[string]float64{"a": 0.25, "b": 1}, Order: []string{"b", "a"},
		}, result)

	for part, corrupt := range map[string]func(*Result){
		"passed":  func(r *Result) { r.Passed = r.Passed[:1] },
		"weights": func(r *Result) { r.Weights = map[string]float64{"a": 0.25001, "b": 1} },
		"order":   func(r *Result) { r.Order = slices.Sorted(slices.Values(r.Order)) },
	} {
		c.Expected = &expected{Result: result}
		corrupt(&c.Expected.Result)
		assert.ErrorContains(t, c.Compare(result), part+" is")
	}
}

func TestADumpKeepsWhatNovasCasesLack(t *testing.T) {
	c, err := parse(`{"config": {"multipliers": {"base_image": 5}}, "hosts": [
		{"name": "bare", "memory_mb": 9}, {"name": "apart", "memory_mb": 9, "traits": ["cpu:aes"]}, {"name": "far", "memory_mb": 9, "traits": ["cpu:aes"]},
		{"name": "strict", "memory_mb": 9, "traits": ["cpu:aes"], "ram_allocation_ratio": 0.1},
		{"name": "cached", "memory_mb": 4, "traits": ["cpu:avx", "cpu:aes"], "base_images": ["b"]},
		{"name": "roomy", "memory_mb": 9, "traits": ["cpu:aes"]}, {"name": "home", "memory_mb": 2, "memory_mb_used": 2, "traits": ["cpu:aes"]}],
		"request": {"flavor": {"memory_mb": 2}, "traits": ["cpu:aes"], "base_image": "b", "different_hosts": ["apart"],
		"same_hosts": ["bare", "apart", "strict", "cached", "roomy", "home"], "source": {"host": "home", "same_host": "prefer", "memory_mb": 1}}}`)
	require.NoError(t, err)
	for range 2 {
		trial, result, _ := explain(t, c)
		assert.Equal(t, []string{"home", "cached", "roomy"}, result.Order)
		written, err := json.Marshal(Capture(c.Name, trial.pipeline.Settings(), trial.fleet, &trial.request))
		require.NoError(t, err)
		c, err = parse(string(written))
		require.NoError(t, err)
	}
}

func TestABadCaseNamesItsFault(t *testing.T) {
	for text, cause := range map[string]string{
		" \n":                         "there is no case in it",
		`{}`:                          `case 1: it has no "hosts"`,
		`[1]`:                         "case 1: it must be a JSON object, not array",
		`{"hosts": []}` + "\n{\"name": "case 2: it is cut short",
		`{"hosts": []} hello`:         "case 2: invalid character 'h'",
		`{"hosts": [{"vcpu": 1}]}`:    `unknown field "vcpu"`,
		`{"hosts": [{"vcpus": 1.5}]}`: "hosts.vcpus cannot be the JSON number 1.5",
		`{"hosts": [], "request": {"flavor": {"vcpus": "1"}}}`:           "request.flavor.vcpus cannot be the JSON string",
		`{"hosts": [{"name": "a"}, {"name": "a"}]}`:                      `host 2: its name "a" is empty, or another's too`,
		`{"hosts": [{"name": "a", "disk_gb": -1}]}`:                      "host a: it has the number -1",
		`{"hosts": [{"name": "a", "supported_instances": [["x"]]}]}`:     "not [arch, hypervisor, vm mode]",
		`{"hosts": [], "request": {"server_group": {"policy": "x"}}}`:    `"x" is not a server group's policy`,
		`{"hosts": [], "config": {"enabled_filters": ["RamFliter"]}}`:    `did you mean "RamFilter"?`,
		`{"hosts": [], "config": {"cpu_allocation_ratio": 0}}`:           "must be a number above 0",
		`{"hosts": [], "config": {"multipliers": {"soft_affinity":-1}}}`: "must not be negative",
	} {
		c, err := parse(text)
		if err == nil {
			_, err = c.Prepare(pipeline.Plugins{})
		}
		assert.ErrorContains(t, err, cause, text)
	}
}
