//go:build compat

package install_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/manual"
	"github.com/ferry/ferry/test/services"
)

const hostsFile = manual.HostsFile + "192.0.2.2 cloud.example.org\n"

// deployment is four machines on one bridge. They share the directory work, so that no files have to be
// copied between them.
type deployment struct {
	t         *testing.T
	dir, work string
	// inits maps each machine to the PID of its init process.
	inits map[string]string
}

func newDeployment(t *testing.T) *deployment {
	s := &deployment{t: t, dir: services.TempDir(t), inits: map[string]string{}}
	s.work = filepath.Join(s.dir, "work")
	require.NoError(t,
		errors.Join(os.Mkdir(s.work, 0o755), os.WriteFile(filepath.Join(s.dir, "hosts"), []byte(hostsFile), 0o644)))
	run(t, "", nil, "ip", "link", "add", "site", "up", "type", "bridge")
	boot, err := filepath.Abs("machine/boot")
	require.NoError(t, err)
	for name, address := range manual.Addresses {
		cmd := exec.Command(boot, name, s.dir)
		cmd.Stderr, cmd.SysProcAttr = t.Output(), &syscall.SysProcAttr{
			Cloneflags:   syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
			Unshareflags: syscall.CLONE_NEWNS,
		}
		machine, err := process.Start(cmd)
		require.NoError(t, err)
		t.Cleanup(func() {
			_ = machine.Stop(0) // which ends all its processes
			if t.Failed() {
				t.Log(run(t, s.dir, nil, "sh", "-c", "tail -n 15 "+name+"/empty/var/log/*.log || true"))
			}
		})
		apitest.Until(t, name+" has booted", func() bool {
			_, err := os.Stat(filepath.Join(s.dir, name, "booted"))
			return err == nil
		})
		s.inits[name] = fmt.Sprint(machine.PID())
		run(t, "", nil, "ip", "link", "add", name, "up", "master", "site",
			"type", "veth", "peer", "name", "eth0", "netns", s.inits[name])
		s.on(name, "ip address add "+address+"/24 dev eth0; ip link set eth0 up")
	}
	return s
}

func (s *deployment) try(machine, script string) (string, error) {
	cmd := exec.Command("nsenter", "--all", "--target", s.inits[machine], "bash", "-ec", "cd "+s.work+"\n"+script)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin", "HOME=" + s.work, "LANG=C.UTF-8"}
	output, err := process.Output(cmd)
	return strings.TrimSpace(output), err
}

func (s *deployment) on(machine, script string) string {
	s.t.Helper()
	output, err := s.try(machine, script)
	require.NoError(s.t, err, "on %s:\n%s\n%s", machine, script, output)
	return output
}

func (s *deployment) open(name string) *manual.Page {
	return manual.Open(s.t, filepath.Join(checkout, "docs", name), s.on)
}
