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
shutdown_timeout = "2 m"
shelved_offload_time = -1
[resize]
allow_downsize = "True"
max_concurrent_moves = '8'
confirm_window = "1.5d"
[bus]
transport_url = "amqp://u:a,b@mq1/, amqps://u:a,b@mq2/"
[images]
image_size_cap = "10 GiB"
[transfer]
bandwidth = "1Gbit/s"
`, "\n", "\r\n"))
	require.NoError(t, err)
	want := Default()
	want.Scheduler.RAMAllocationRatio, want.Scheduler.CPUAllocationRatio = 2.5, 16
	want.Scheduler.EnabledFilters = List{"RamFilter", "CoreFilter"}
	want.Conductor.ServiceDownTime, want.Conductor.ShutdownTimeout = seconds(90), Duration{2 * time.Minute}
	want.Conductor.ShelvedOffloadTime.Duration = -time.Second
	want.Resize = Resize{
		SameHost: "allow", AllowDownsize: true, MaxConcurrent: 8, ConfirmWindow: Duration{36 * time.Hour},
	}
	want.Bus.TransportURL = URLs{"amqp://u:a,b@mq1/", "amqps://u:a,b@mq2/"}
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
	require.NoError(t,
		cfg.Override(`scheduler.enabled_filters=["RamFilter"]`, "compute.host=42", "resize.allow_downsize=true",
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

func TestSecretsComeFromTheEnvironmentOrAFileAsTheyAre(t *testing.T) {
	t.Setenv("FERRY_MINION_ID", "set for a job, and no setting")
	t.Setenv("FERRY_BUS__PASSWORD", `"it's" #1`)
	t.Setenv("FERRY_DATABASE__PASSWORD", `'quoted'`)
	cfg, err := load(t, "[bus]\npassword = 'overridden'")
	require.NoError(t, err)
	assert.Equal(t, []string{`"it's" #1`, `'quoted'`}, []string{cfg.Bus.Password, cfg.Database.Password})

	t.Setenv("FERRY_LOG__LEVEL", "all")
	_, err = load(t, "[log]\nlevel = 'info'")
	require.ErrorContains(t, err, `FERRY_LOG__LEVEL: log.level is "all"`)
	t.Setenv("FERRY_LOG__LEVL", "info")
	_, err = load(t, "")
	require.ErrorContains(t, err, `FERRY_LOG__LEVL: unknown setting "log.levl"; did you mean "log.level"?`)
	assert.NotContains(t, cfg.Override("mysql://u:hunter2=@h/db").Error(), "hunter2")

	path := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(path, []byte("\ufeff pass word \r\n"), 0o600))
	secret, err := Secret("", path)
	require.NoError(t, err)
	assert.Equal(t, " pass word ", secret)
}

func TestABadFileNamesItsFault(t *testing.T) {
	for text, cause := range map[string]string{
		"\n[resize]\nsamehost = 'never'":                   `ferry.toml:3: unknown setting "resize.samehost"; did you mean "resize.same_host"?`,
		"[schedular]\nmax_attempts = 1":                    `ferry.toml:1: unknown setting "schedular"; did you mean "scheduler"?`,
		"[resize]\nsame_host = 'maybe'":                    `ferry.toml:2: resize.same_host is "maybe", but must be one of: allow, prefer, never`,
		"[resize]\nallow_downsize = 'sure'":                "ferry.toml:2: resize.allow_downsize",
		"[scheduler]\nram_allocation_ratio = 0":            "must be a number above 0",
		"[scheduler]\nram_allocation_ratio = nan":          "must be a number above 0",
		"[scheduler]\nram_allocation_ratio = '1,5'":        `ferry.toml:2: scheduler.ram_allocation_ratio: "1,5" is not a number`,
		"[images]\nimage_size_cap = '1,5GB'":               "is not a size",
		"[conductor]\nservice_down_time = -1":              "is not a duration",
		"api.listen = 'x'\n\n[log]\nlevel = 'all'":         "ferry.toml:4: log.level",
		"[[network.flat]]\nname = ''":                      "ferry.toml:1: network.flat",
		"[scheduler]\nmax_attempts = '03'":                 "ferry.toml:2: scheduler.max_attempts",
		"[bus]\ncafile = 'ca'\ntransport_url = 'amqp://h'": "ferry.toml:3: bus.transport_url must start with amqps://",
		"[api\n":        "ferry.toml:1:",
		"\xff\xfe[\x00": "is not UTF-8",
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
	want.Database.Connection = cfg.Database.Connection
	want.Bus.TransportURL = cfg.Bus.TransportURL
	want.Compute.Host = cfg.Compute.Host
	assert.Equal(t, want, cfg)
}

func TestTheBackupStoreIsAPathOrABucket(t *testing.T) {
	s3 := []string{"backup.s3_endpoint=https://s3.example.org/", "backup.s3_credentials_file=/keys"}
	for store, prefix := range map[string]string{"s3://ferry": "", "s3://ferry/": "", "s3://ferry/a//b/": "a/b/"} {
		cfg := Default()
		require.NoError(t, cfg.Override(append(s3, "backup.store="+store)...))
		bucket, got, _ := cfg.Backup.S3()
		assert.Equal(t, []string{"ferry", prefix}, []string{bucket, got})
	}
	for want, settings := range map[string][]string{
		"must be an absolute path":  {"backup.store=s3://id:hunter2@ferry"},
		"needs backup.s3_endpoint":  {"backup.store=s3://ferry"},
		"that starts with s3://":    append(s3, "backup.store=/backups"),
		"only a scheme, a host and": append(s3, "backup.store=s3://ferry", "backup.s3_endpoint=http://id:hunter2@s3"),
	} {
		err := new(Default()).Override(settings...)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
