package config

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func load(t *testing.T, text string) (Config, error) {
	path := filepath.Join(t.TempDir(), "ferry.toml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return Load(path)
}

func TestValuesAreReadAsPeopleWriteThem(t *testing.T) {
	cfg, err := load(t, "\ufeff"+strings.ReplaceAll(`
[scheduler]
ram_allocation_ratio = "2.5"
cpu_allocation_ratio = 16
enabled_filters = "RamFilter, CoreFilter,"
[conductor]
service_down_time = 90
shutdown_timeout = "2m"
[images]
image_size_cap = "10 GiB"
[transfer]
bandwidth = "1Gbit/s"
`, "\n", "\r\n"))
	require.NoError(t, err)
	want := Default()
	want.Scheduler.RAMAllocationRatio, want.Scheduler.CPUAllocationRatio = 2.5, 16
	want.Scheduler.EnabledFilters = List{"RamFilter", "CoreFilter"}
	want.Conductor = Conductor{ServiceDownTime: seconds(90), ShutdownTimeout: Duration{2 * time.Minute}}
	want.Images.SizeCap, want.Transfer.Bandwidth = 10<<30, 125_000_000
	assert.Equal(t, want, cfg)

	written, err := cfg.TOML()
	require.NoError(t, err)
	again, err := load(t, string(written))
	require.NoError(t, err)
	assert.Equal(t, cfg, again)
}

func TestOverrides(t *testing.T) {
	cfg := Default()
	require.NoError(t, cfg.Override(`scheduler.enabled_filters=["RamFilter"]`, "compute.host=42", "resize.allow_downsize=true",
		"database.connection=mysql://u:p#'\"=@h/db", "transfer.bandwidth=10MB/s", "sim.step_delay=0.5"))
	assert.Equal(t, List{"RamFilter"}, cfg.Scheduler.EnabledFilters)
	assert.Equal(t, "42", cfg.Compute.Host)
	assert.True(t, cfg.Resize.AllowDownsize)
	assert.Equal(t, `mysql://u:p#'"=@h/db`, cfg.Database.Connection)
	assert.EqualValues(t, 10_000_000, cfg.Transfer.Bandwidth)
	assert.Equal(t, 500*time.Millisecond, cfg.Sim.StepDelay.Duration)
	require.ErrorContains(t, cfg.Override("sim.step_delay=soon"), `sim.step_delay: "soon" is not a duration`)
	require.ErrorContains(t, cfg.Override("resize.allow_downsize"), "KEY=VALUE")
}

func TestABadFileNamesItsFault(t *testing.T) {
	for text, cause := range map[string]string{
		"\n[resize]\nsamehost = 'never'":            `ferry.toml:3: unknown setting "resize.samehost"; did you mean "resize.same_host"?`,
		"[schedular]\nmax_attempts = 1":             `ferry.toml:1: unknown setting "schedular"; did you mean "scheduler"?`,
		"[resize]\nsame_host = 'maybe'":             `resize.same_host is "maybe", but must be one of: allow, prefer, never`,
		"[resize]\nallow_downsize = 'sure'":         "ferry.toml:2: resize.allow_downsize",
		"[scheduler]\nram_allocation_ratio = 0":     "must be a number above 0",
		"[scheduler]\nram_allocation_ratio = nan":   "must be a number above 0",
		"[scheduler]\nram_allocation_ratio = '1,5'": `ferry.toml:2: scheduler.ram_allocation_ratio: "1,5" is not a number`,
		"[images]\nimage_size_cap = '1,5GB'":        "is not a size",
		"[conductor]\nservice_down_time = -1":       "is not a duration",
		"[api\n":                                    "ferry.toml:1:",
		"\xff\xfe[\x00":                             "is not UTF-8",
	} {
		_, err := load(t, text)
		assert.ErrorContains(t, err, cause)
	}
}

func TestTheSampleShowsEverySettingAtItsDefault(t *testing.T) {
	paths, err := filepath.Glob("../../etc/*.toml")
	require.NoError(t, err)
	var sample []byte
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		sample = append(sample, content...)
	}
	uncommented := regexp.MustCompile(`(?m)^#(\w+ = )`).ReplaceAllString(string(sample), "$1")
	cfg, err := load(t, uncommented)
	require.NoError(t, err)
	assert.Len(t, regexp.MustCompile(`(?m)^\w+ = `).FindAllString(uncommented, -1), len(Keys()))
	want := Default()
	want.Database.Connection, want.Bus.TransportURL, want.Compute.Host = cfg.Database.Connection, cfg.Bus.TransportURL, cfg.Compute.Host
	assert.Equal(t, want, cfg)
}
