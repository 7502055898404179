//go:build compat

package install_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

var addresses = map[string]string{"ctl1": "192.0.2.1", "ctl2": "192.0.2.2", "host1": "192.0.2.11", "host2": "192.0.2.12"}

const hostsFile = `127.0.0.1 localhost
192.0.2.1 ctl1.example.org ctl1
192.0.2.2 ctl2.example.org ctl2
192.0.2.11 host1
192.0.2.12 host2
192.0.2.1 cloud.example.org
192.0.2.2 cloud.example.org
`

// site is four machines on one bridge. They share the directory work, which stands for the copying of files.
type site struct {
	t         *testing.T
	dir, work string
	// inits holds the id of each machine's first process.
	inits map[string]string
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: services.TempDir(t), inits: map[string]string{}}
	s.work = filepath.Join(s.dir, "work")
	require.NoError(t, errors.Join(os.Mkdir(s.work, 0o755), os.WriteFile(filepath.Join(s.dir, "hosts"), []byte(hostsFile), 0o644)))
	run(t, "", nil, "ip", "link", "add", "site", "up", "type", "bridge")
	boot, err := filepath.Abs("machine/boot")
	require.NoError(t, err)
	for name, address := range addresses {
		cmd := exec.Command(boot, name, s.dir)
		cmd.Stderr, cmd.SysProcAttr = t.Output(), &syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC, Unshareflags: syscall.CLONE_NEWNS,
		}
		machine, err := process.Start(cmd)
		require.NoError(t, err)
		t.Cleanup(func() {
			_ = machine.Stop(0) // which ends all its processes
			if t.Failed() {
				t.Log(run(t, s.dir, nil, "sh", "-c", "tail -n 15 "+name+"/empty/var/log/*.log || true"))
			}
		})
		apitest.Until(t, name+" has booted", func() bool { _, err := os.Stat(filepath.Join(s.dir, name, "booted")); return err == nil })
		s.inits[name] = fmt.Sprint(machine.PID())
		run(t, "", nil, "ip", "link", "add", name, "up", "master", "site", "type", "veth", "peer", "name", "eth0", "netns", s.inits[name])
		s.on(name, "ip address add "+address+"/24 dev eth0; ip link set eth0 up")
	}
	return s
}

func (s *site) try(machine, script string) (string, error) {
	cmd := exec.Command("nsenter", "--all", "--target", s.inits[machine], "bash", "-ec", "cd "+s.work+"\n"+script)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin", "HOME=" + s.work, "LANG=C.UTF-8"}
	output, err := process.Output(cmd)
	return strings.TrimSpace(output), err
}

func (s *site) on(machine, script string) string {
	s.t.Helper()
	output, err := s.try(machine, script)
	require.NoError(s.t, err, "on %s:\n%s\n%s", machine, script, output)
	return output
}

// page is the blocks of a doc that are still to be run.
type page struct {
	*site
	rest string
}

func (s *site) open(name string) *page {
	text, err := os.ReadFile(filepath.Join(checkout, "docs", name))
	require.NoError(s.t, err)
	return &page{s, string(text)}
}

var block = regexp.MustCompile("(?s)```sh on ([^\n]+)\n(.*?)```")

// followUntil runs the blocks up to a heading, each on the machines that it names.
func (p *page) followUntil(heading string) {
	p.t.Helper()
	part, rest, found := strings.Cut(p.rest, "\n## "+heading+"\n")
	blocks := block.FindAllStringSubmatch(part, -1)
	require.True(p.t, found && len(blocks) > 0, "no blocks before a heading %q", heading)
	for _, b := range blocks {
		for machine := range strings.FieldsSeq(b[1]) {
			p.t.Logf("on %s:\n%s", machine, p.on(machine, b[2]))
		}
	}
	p.rest = rest
}
