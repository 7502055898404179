package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPluginsSurviveBeingWrittenForAChildProcess(t *testing.T) {
	cfg, err := load(t, `
[[scheduler.filters]]
name = "a"
expression = '''"x" in
  host.aggregates'''
[[scheduler.weighers]]
name = "b"
command = ["run", "it's"]
multiplier = 0
[[scheduler.weighers]]
name = "c"
disabled = true
`)
	require.NoError(t, err)
	assert.Equal(t, []Plugin{{Name: "a", Expression: "\"x\" in\n  host.aggregates"}}, cfg.Scheduler.Filters)
	assert.Equal(t,
		[]Plugin{{Name: "b", Command: []string{"run", "it's"}, Multiplier: new(Number(0))}, {Name: "c", Disabled: true}},
		cfg.Scheduler.Weighers)
	written, err := cfg.TOML()
	require.NoError(t, err)
	again, err := load(t, string(written))
	require.NoError(t, err)
	assert.Equal(t, cfg, again)

	require.NoError(t, cfg.Override(`scheduler.weighers=[{name="d"}]`))
	assert.Equal(t, []Plugin{{Name: "d"}}, cfg.Scheduler.Weighers)
}

func TestBadRatiosAndReservationsAreRefused(t *testing.T) {
	for setting, cause := range map[string]string{
		"compute.ram_allocation_ratio=-1":              "compute.ram_allocation_ratio is -1, but must be a number above 0",
		"compute.cpu_allocation_ratio=nan":             "compute.cpu_allocation_ratio is NaN",
		"compute.reserved_host_memory_mb=-1":           "must be from 0 to",
		"scheduler.disk_allocation_ratio=1e300":        "must be a number of at most",
		"scheduler.cpu_weight_multiplier=inf":          "scheduler.cpu_weight_multiplier is +Inf",
		"scheduler.soft_affinity_weight_multiplier=-1": "must not be negative",
	} {
		cfg := Default()
		assert.ErrorContains(t, cfg.Override(setting), cause)
	}
}
