package device

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

const bmcPassword = "it's-Hunter2"

// chassis is the program that the simulated BMC runs. The machine is on while the file "on" exists, and ignores
// its power switch while the file "stuck" does.
const chassis = `#!/bin/sh
cd "$(dirname "$0")"
case "$2 $3 $4" in
"get power ") if [ -e on ]; then echo power:1; else echo power:0; fi ;;
"set power 0") [ -e stuck ] || rm -f on ;;
*) exit 1 ;;
esac
`

const bmcSettings = `name "test"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 %s
  priv_limit admin
  allowed_auths_admin md5
  guid a123456789abcdefa123456789abcdef
endlan
chassis_control "%s/chassis 0x20"
user 2 true "fence" "%s" admin 10 md5
`

const bmcCommands = `mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_enable 0x20
`

// startBMC runs OpenIPMI's simulator on loopback, with a machine that is on.
func startBMC(t *testing.T) (dir, port string, bmc *process.Child) {
	dir, port = services.TempDir(t), services.FreePort(t)
	for name, content := range map[string]string{
		"chassis": chassis, "lan.conf": fmt.Sprintf(bmcSettings, port, dir, bmcPassword), "commands": bmcCommands, "on": "",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o700))
	}
	cmd := exec.Command("ipmi_sim", "-n", "-c", "lan.conf", "-f", "commands", "-s", dir)
	cmd.Dir = dir
	bmc, err := process.Start(cmd)
	require.NoError(t, err, "`make test` installs what the tests need")
	t.Cleanup(func() { _ = bmc.Stop(time.Second) })
	return dir, port, bmc
}

func TestTheRealIPMIAgentAgainstASimulatedBMC(t *testing.T) {
	services.Need(t, "fence-agents, ipmitool and openipmi")
	t.Parallel()
	dir, port, bmc := startBMC(t)
	ipmi := func(password, more string) Device {
		return only(t, "/usr/sbin", "fence_ipmilan", fmt.Sprintf("ip = '127.0.0.1'\nipport = %s\nlanplus = true\n"+
			"cipher = 3\nusername = 'fence'\npassword = %q\npower_wait = 0\n%s", port, password, more))
	}
	working := ipmi(bmcPassword, "")
	apitest.Until(t, "the BMC answers", func() bool {
		select {
		case <-bmc.Done():
			t.Fatal("ipmi_sim has exited:", bmc.Wait())
		default:
		}
		on, err := working.IsOn(t.Context())
		return on && err == nil
	})

	err := ipmi("Hunter3", "").Off(t.Context())
	require.ErrorContains(t, err, "Unable to obtain correct plug status")
	assert.NotContains(t, err.Error(), "Hunter")
	assert.FileExists(t, filepath.Join(dir, "on"))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "stuck"), nil, 0o600))
	assert.ErrorContains(t, ipmi(bmcPassword, "power_timeout = 2\nstonith_status_sleep = 0").Off(t.Context()),
		"Failed: ")
	assert.FileExists(t, filepath.Join(dir, "on"))

	// A wrapper sees the command line that ipmitool would get. No device's file may name one.
	wrapper := filepath.Join(dir, "ipmitool")
	require.NoError(t,
		os.WriteFile(wrapper, []byte("#!/bin/sh\necho \"$@\" >>\"$0.log\"\nexec ipmitool \"$@\"\n"), 0o700))
	working.options["ipmitool_path"] = wrapper
	require.NoError(t, os.Remove(filepath.Join(dir, "stuck")))
	require.NoError(t, working.Off(t.Context()))
	on, err := working.IsOn(t.Context())
	require.NoError(t, err)
	assert.False(t, on)
	assert.NoFileExists(t, filepath.Join(dir, "on"))
	commands, err := os.ReadFile(wrapper + ".log")
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(string(commands), "chassis power off"))
	assert.NotContains(t, string(commands), "Hunter2")

	_ = bmc.Stop(time.Second)
	_, err = ipmi(bmcPassword, "power_timeout = 1").IsOn(t.Context())
	assert.ErrorContains(t, err, "Connection timed out", "a dead BMC is not a machine that is off")
}
