package device

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/test/services"
)

const password = `-Hunter2 'quoted' \é`

// load returns the devices of a host that has the given file.
func load(t *testing.T, agentsPath, file string) ([]Device, error) {
	cfg := config.Default().Fencing
	cfg.DevicesPath, cfg.AgentsPath = t.TempDir(), agentsPath
	require.NoError(t, os.WriteFile(filepath.Join(cfg.DevicesPath, "host1.toml"), []byte(file), 0o600))
	return NewCatalog(cfg).Of("host1")
}

func only(t *testing.T, agentsPath, agent, options string) Device {
	devices, err := load(t, agentsPath, fmt.Sprintf("[[device]]\nagent = %q\n[device.options]\n%s", agent, options))
	require.NoError(t, err)
	return devices[0]
}

// scripted returns a device whose agent runs a script for every action but metadata. $input is what it read.
func scripted(t *testing.T, script string) Device {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "fence_script"), []byte(`#!/bin/sh
input=$(cat)
[ "$input" != action=metadata ] || exec echo '<resource-agent><parameters><parameter name="password"/>
	</parameters><actions><action name="status"/></actions></resource-agent>'
`+script), 0o700))
	return only(t, dir, "fence_script", fmt.Sprintf("password = %q", password))
}

func TestAFileIsReadAsPeopleSaveIt(t *testing.T) {
	devices, err := load(t, "/usr/sbin", "\ufeff[[device]]\r\nagent = 'fence_a'\r\n"+
		"options = {ip = '192.0.2.1', ipport = 623, lanplus = true, power-wait = 0, password = 'a=b #c'}\r\n"+
		"[[device]]\r\nname = 'right'\r\nagent = 'fence_b'\r\n")
	require.NoError(t, err)
	assert.Equal(t, "ip=192.0.2.1\nipport=623\nlanplus=true\npassword=a=b #c\npower_wait=0\naction=off\n",
		devices[0].options.input("off"))
	assert.Equal(t, []string{"1", "right"}, []string{devices[0].Name, devices[1].Name})
}

func TestABadFileIsRefusedWithItsCauseAndWithoutItsPassword(t *testing.T) {
	const device = "[[device]]\nagent = 'fence_a'\n"
	const options = device + "[device.options]\n"
	for file, cause := range map[string]string{
		"":                             "from 1 to 8",
		strings.Repeat(device, 9):      "from 1 to 8",
		strings.Repeat("#", 70<<10):    "at most 64 KiB",
		"\xff\xfe[":                    "not UTF-8",
		"[[device]]\nagent = 'reboot'": "such as fence_ipmilan",
		"[[device]]\nagent = 'fence_a/../reboot'":   "such as fence_ipmilan",
		strings.Repeat(device+"name = 'a'\n", 2):    "an earlier device has its name",
		device + "password = 'Hunter2'":             "host1.toml:3: a [[device]] has only",
		options + "password = Hunter2":              "host1.toml:4: this is not valid TOML",
		options + `password = "Hunter2\naction=on"`: "line break",
		options + `password = "Hunter2\r"`:          "line break",
		options + "password = 'Hunter2 '":           "would drop the spaces",
		options + `"password=Hunter2" = 1`:          "an option's name",
		options + "plug = [1, 2]":                   "host1.toml",
		options + "a-b = 1\na_b = 2":                "given twice",
		options + "action = 'reboot'":               "Ferry chooses the action",
		options + "password-script = 'x'":           "another program",
		options + "ipmitool_path = 'x'":             "another program",
		options + "ssh_options = 'x'":               "another program",
		options + "ip = '192.0.2.1 -oOption'":       "starts with a dash",
		options + "verbose = 1":                     "log its secrets",
		options + "missing_as_off = 1":              "pass for off",
	} {
		_, err := load(t, "/usr/sbin", file)
		if assert.ErrorContains(t, err, cause, "%.80q", file) {
			assert.NotContains(t, err.Error(), "Hunter2")
		}
	}
}

func TestAnAgentGetsItsSecretsOnlyOnItsInputAndCannotRepeatThem(t *testing.T) {
	t.Setenv("FERRY_DATABASE__PASSWORD", "the conductor's own")
	err := scripted(t,
		`printf '%s\n' "$# arguments" "$input" "'\\''quoted'\\''" "<$FERRY_DATABASE__PASSWORD>" >&2; exit 1`).
		Off(t.Context())
	assert.EqualError(t, err, `fence_script failed at "off" with exit code 1: `+
		`0 arguments; password=[hidden]; action=off; '\''[hidden]'\''; <>`)

	err = scripted(t, `yes "$input" | head -c 1000000; exit 1`).Off(t.Context())
	require.Error(t, err)
	assert.Less(t, len(err.Error()), 600)
	assert.NotContains(t, err.Error(), "Hun")
}

func TestOnlyAClearAnswerMeansOff(t *testing.T) {
	on, err := scripted(t, "echo a warning >&2; echo Status: OFF; exit 2").IsOn(t.Context())
	assert.NoError(t, err)
	assert.False(t, on)
	for _, script := range []string{"if then", "echo Status: OFF; exit 1", "kill -9 $$"} {
		_, err := scripted(t, script).IsOn(t.Context())
		assert.ErrorContains(t, err, `failed at "status"`, script)
	}

	hung := scripted(t, "sleep 600")
	hung.Timeout = 200 * time.Millisecond
	assert.ErrorContains(t, hung.Off(t.Context()), `got no answer to "off" within 200ms`)
}

func TestTheRealAgentsMetadataRefusesWhatWouldBeIgnoredOrUnsafe(t *testing.T) {
	services.Need(t, "fence-agents")
	t.Parallel()
	for _, c := range []struct{ agent, options, cause string }{
		{"fence_ipmilan", "lanpuls = 1", `no option lanpuls; did you mean "lanplus"?`},
		{"fence_ipmilan", "hexadecimal_kg = 'abcd'", "command line of ipmitool"},
		{"fence_apc_snmp", "community = 'private'", "command line of snmpget"},
		{"fence_scsi", "", "cuts no power"},
		{"fence_redfish", "ip = '127.0.0.1'\nusername = 'a'\npassword = 'b'\nssl_insecure = false", ""},
		{"fence_apc", "ip = '127.0.0.1'\nplug = 3\nssh = true\nusername = 'a'\npassword = 'b'", ""},
		{"fence_absent", "", "not installed"},
	} {
		d := only(t, "/usr/sbin", c.agent, c.options)
		described, err := d.describe(t.Context())
		if err == nil {
			var call invocation
			call, err = d.prepare(described, "status")
			assert.NotContains(t, call.input, "ssl_insecure", "fence_redfish would stop checking certificates")
		}
		if c.cause == "" {
			assert.NoError(t, err, c.agent)
		} else {
			assert.ErrorContains(t, err, c.cause, c.agent)
		}
	}
}

func TestASecretIsExposedOnlyIfEveryAccountCanReachIt(t *testing.T) {
	d := scripted(t, "")
	exposed := func(dir, file os.FileMode) bool {
		require.NoError(t, cmp.Or(os.Chmod(d.catalog.cfg.DevicesPath, dir), os.Chmod(d.catalog.Path("host1"), file)))
		devices, err := d.catalog.Of("host1")
		require.NoError(t, err)
		return devices[0].Exposed
	}
	assert.Equal(t, []bool{true, false, false},
		[]bool{exposed(0o755, 0o644), exposed(0o750, 0o644), exposed(0o755, 0o640)})
}
