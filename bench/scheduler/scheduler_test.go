//go:build bench

// These benchmarks compare the scheduler with the Nova that Debian ships, on this machine and in this run.
package scheduler_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/scheduler/cases"
	"github.com/ferry/ferry/scheduler/pipeline"
)

// nova runs a script with Debian's own Python, which has Nova's packages.
func nova(t *testing.T, args ...string) []byte {
	out, err := process.Output(exec.CommandContext(t.Context(), "/usr/bin/python3", append([]string{"-B"}, args...)...))
	require.NoError(t, err)
	return []byte(out)
}

// checkAgainstNova reads the cases, checks that Ferry gives Nova's answer to each, and returns them.
func checkAgainstNova(t *testing.T, lines []byte) (trials []*cases.Trial) {
	for c, err := range cases.Read(bytes.NewReader(lines), config.Default().Scheduler) {
		require.NoError(t, err)
		require.NotNil(t, c.Expected)
		trial, err := c.Prepare(pipeline.Plugins{})
		require.NoError(t, err)
		result, _, err := trial.Explain(t.Context())
		require.NoError(t, err)
		assert.NoError(t, c.Compare(result), c.Name)
		trials = append(trials, trial)
	}
	return trials
}

func TestFreshCasesAgreeWithNova(t *testing.T) {
	const count = 1000
	for range 3 {
		seed := strconv.Itoa(2 + rand.IntN(1_000_000))
		t.Run("seed "+seed, func(t *testing.T) {
			lines := nova(t, "nova_oracle.py", "--seed", seed, "--count", strconv.Itoa(count))
			assert.Len(t, checkAgainstNova(t, lines), count)
		})
	}
}

// median returns the median time of one scheduling decision.
func median(t *testing.T, trial *cases.Trial) time.Duration {
	times := make([]time.Duration, 2001)
	for i := range times {
		start := time.Now()
		best, err := trial.Decide(t.Context())
		times[i] = time.Since(start)
		require.NoError(t, err)
		require.Len(t, best, pipeline.Candidates)
	}
	slices.Sort(times)
	return times[len(times)/2]
}

func TestADecisionIsAThousandTimesFasterThanNovas(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cases.jsonl")
	var baseline struct {
		Hosts map[string]struct {
			Wall float64 `json:"median_wall_ms"`
			CPU  float64 `json:"median_cpu_ms"`
		} `json:"hosts"`
		Load float64 `json:"loadavg"`
	}
	require.NoError(t, json.Unmarshal(nova(t, "nova_sched_bench.py", path), &baseline))
	lines, err := os.ReadFile(path)
	require.NoError(t, err)

	measure := func(trial *cases.Trial, note string) time.Duration {
		// A busy machine slows Nova's long decisions more than Ferry's short ones, so Nova is given the lower of
		// its wall time and its CPU time.
		theirs, ours := baseline.Hosts[trial.Name], median(t, trial)
		nova := time.Duration(min(theirs.Wall, theirs.CPU) * float64(time.Millisecond))
		t.Logf("hosts: %-36s Nova %9s  Ferry %9s  %5d times faster", trial.Name+note, nova, ours, nova/ours)
		if len(trial.Hosts) == 10_000 {
			assert.GreaterOrEqual(t, int(nova/ours), 1000, trial.Name+note)
		}
		return ours
	}
	trials := checkAgainstNova(t, lines)
	require.Len(t, trials, 4)
	times := map[string]time.Duration{}
	for _, trial := range trials {
		times[trial.Name] = measure(trial, "")
	}
	assert.Less(t, times["10000"], 20*times["1000"], "the time must grow linearly")

	// Nova leaves capacity to Placement, which is not in its figure.
	largest := trials[2].Case
	largest.Config.EnabledFilters = config.Default().Scheduler.EnabledFilters
	withCapacity, err := largest.Prepare(pipeline.Plugins{})
	require.NoError(t, err)
	measure(withCapacity, " with Ferry's default filters")
	t.Logf("load average %.1f", baseline.Load)
}
