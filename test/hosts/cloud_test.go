//go:build hosts

package hosts_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/manual"
)

// ctx is used instead of t.Context, which is already cancelled when a test's cleanups run.
var ctx = context.Background()

// deployed is the installation that the tests of one Debian release share. They run one at a time.
var deployed installation

type installation struct {
	// tried names the test that attempted the installation. api is nil if that failed.
	tried string
	api   *client.Client
}

func (*installation) close() {
	for _, name := range []string{"ctl1", "host1", "host2"} {
		pid := (&machine{dir: filepath.Join(machinesDir, name)}).pid()
		if pid != 0 && keep == "" {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

// cloud is the installation as one test sees it.
type cloud struct {
	t                  *testing.T
	api                *client.Client
	ctl1, host1, host2 *machine
	hosts, machines    []*machine
	began              time.Time
}

// onLocalDisks gives a test two empty hosts. When the test ends, the doctor must find nothing, and AppArmor
// must have denied nothing.
func onLocalDisks(t *testing.T) *cloud {
	c := &cloud{t: t, began: time.Now()}
	for _, name := range []string{"ctl1", "host1", "host2"} {
		c.machines = append(c.machines, &machine{t, name, filepath.Join(machinesDir, name)})
	}
	c.ctl1, c.host1, c.host2, c.hosts = c.machines[0], c.machines[1], c.machines[2], c.machines[1:]
	t.Cleanup(c.report)
	if deployed.tried == "" {
		deployed.tried = t.Name()
		c.install()
	}
	require.NotNil(t, deployed.api, "the installation failed in %s", deployed.tried)
	c.api = deployed.api
	c.empty()
	t.Cleanup(func() {
		if !t.Failed() {
			c.empty()
			c.healthy()
		}
	})
	return c
}

// onNFS is onLocalDisks with the hosts' disks on a directory that the controller exports.
func onNFS(t *testing.T) *cloud {
	c := onLocalDisks(t)
	for _, host := range c.hosts {
		host.atEnd(
			`sed -i /^instances_path/d /etc/ferry/ferry.toml; sed -i /nfs/d /etc/fstab; rm -rf /etc/systemd/system/ferry-compute.service.d
			systemctl daemon-reload; ` + restartAgent + "; umount /var/lib/ferry/instances",
		)
	}
	t.Cleanup(c.empty)
	c.deployDoc().SkipTo("Disks on NFS").FollowUntil("What was tried")
	c.awaitHosts()
	return c
}

func (c *cloud) machine(name string) *machine {
	i := slices.IndexFunc(c.machines, func(m *machine) bool { return m.name == name })
	if i >= 0 {
		return c.machines[i]
	}
	return nil
}

func (c *cloud) deployDoc() *manual.Page { return c.doc("deploy.md", "ca.crt") }

// doc opens a guide. Before it runs a block on a host, it copies an authority's certificate and that host's files
// from the controller, as an operator would.
func (c *cloud) doc(page, authority string) *manual.Page {
	return manual.Open(c.t, filepath.Join(checkout, "docs", page), func(name, script string) string {
		m, began := c.machine(name), time.Now()
		if m == nil {
			return "(there is no such machine here)"
		}
		if m != c.ctl1 {
			m.feed(c.ctl1.run("tar -c "+authority+" "+name+".* | base64"), "base64 -d | tar -x")
		}
		return m.run(script) + "\n(" + time.Since(began).Round(time.Second).String() + ")"
	})
}

// install follows the docs up to the first server. Machines that were kept get the new package instead.
func (c *cloud) install() {
	t, files := c.t, os.Getenv("FERRY_TEST_FILES")
	require.NoError(t, os.MkdirAll(machinesDir, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(machinesDir, "hosts"), []byte(manual.HostsFile), 0o644))
	native(t, "mount", "--bind", filepath.Join(machinesDir, "hosts"), "/etc/hosts")
	_, err := os.Stat(filepath.Join(machinesDir, "ca.crt")) // The first login writes this file.
	kept := err == nil
	if c.ctl1.pid() == 0 {
		native(t, "ip", "link", "add", "site", "up", "address", "52:54:00:00:00:fe", "type", "bridge")
		native(t, "ip", "address", "add", "192.0.2.254/24", "dev", "site")
		native(t, "ip", "link", "add", "provider", "up", "address", "52:54:00:00:01:fe", "type", "bridge")
		native(t, "ip", "address", "add", "203.0.113.1/24", "dev", "provider")
		for _, m := range c.machines {
			m.create()
		}
	}
	c.powerOnAll()
	for _, m := range c.machines {
		m.feed(manual.HostsFile, "cat > /etc/hosts; rm -f ./*.deb")
		m.upload(filepath.Join(files, "*.deb"))
		if kept {
			m.run(`dpkg --force-confold --install ./*.deb; ` +
				map[bool]string{true: "ferry db migrate; "}[m == c.ctl1] + `systemctl try-restart 'ferry-*'`)
		}
	}
	t.Logf("the machines were up after %s", time.Since(c.began).Round(time.Second))
	if !kept {
		c.ctl1.upload(filepath.Join(files, "guest.qcow2"))
		c.deployDoc().FollowUntil("A first server")
	}
	for _, m := range c.machines {
		t.Log(m.name, m.run(`. /etc/os-release; echo "$PRETTY_NAME, Linux $(uname -r)"; ferry version; sync
			dpkg-query -W systemd apparmor libvirt0 qemu-system-x86 mariadb-server rabbitmq-server | xargs`))
	}
	c.ctl1.run(awaitReady + "9771/readyz")
	c.login()
}

// login loads the operator's openrc, so that the client and the ferry command can run outside the emulated
// machines, where they are much faster.
func (c *cloud) login() {
	t, authority := c.t, filepath.Join(machinesDir, "ca.crt")
	require.NoError(t, os.WriteFile(authority, []byte(c.ctl1.run("cat ca.crt")), 0o644))
	openrc := append(strings.Fields(c.ctl1.run(". ./openrc; env | grep ^OS_")), "OS_CACERT="+authority, "OS_CLOUD=")
	for _, variable := range openrc {
		name, value, _ := strings.Cut(variable, "=")
		require.NoError(t, os.Setenv(name, value))
	}
	credentials, err := client.LoadCredentials("")
	require.NoError(t, err)
	api, err := client.Login(ctx, credentials)
	require.NoError(t, err)
	if _, err := api.Image(ctx, guestImage); err != nil {
		addGuest(t, api)
	}
	c.api, deployed.api = api, api
}

func (c *cloud) tryFerry(args ...string) (string, error) {
	limited, cancel := context.WithTimeout(ctx, 3*waitTimeout)
	defer cancel()
	cmd := exec.CommandContext(limited, filepath.Join(checkout, "bin/ferry"), args...)
	return process.Output(cmd)
}

// ferry runs a command as the administrator.
func (c *cloud) ferry(args ...string) string {
	c.t.Helper()
	output, err := c.tryFerry(args...)
	require.NoError(c.t, err, output)
	return output
}

func (c *cloud) powerOnAll() {
	off := slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return m.pid() != 0 })
	for _, m := range off {
		m.powerOn()
	}
	for _, m := range off {
		m.awaitBoot()
	}
}

// awaitHosts waits for the agent and the minion of each host.
func (c *cloud) awaitHosts() {
	c.t.Helper()
	for _, m := range c.hosts {
		m.run(awaitReady + "9775/readyz http://127.0.0.1:9776/readyz")
		until(c.t, m.name+" is up", func() bool { host, err := c.api.Host(ctx, m.name); return err == nil && host.Up })
	}
}

// empty brings back the hosts and deletes every server, whatever state a test has left them in.
func (c *cloud) empty() {
	c.t.Helper()
	c.powerOnAll()
	hosts, err := c.api.Hosts(ctx)
	require.NoError(c.t, err)
	for _, host := range hosts {
		if host.ForcedDown {
			require.NoError(c.t, c.api.ForceDown(ctx, host.Name, false))
		}
		if !host.Enabled {
			c.ferry("host", "restore", host.Name)
		}
	}
	c.awaitHosts()
	servers, err := c.api.Servers(ctx, client.ServerFilter{AllProjects: true})
	require.NoError(c.t, err)
	for _, s := range servers {
		(&server{cloud: c, id: s.ID}).does(c.api.DeleteServer(ctx, s.ID))
	}
}

// healthy checks that the doctor finds nothing. It first waits for any operation that is still cleaning up,
// and for any host that is too slow to answer within the doctor's timeout.
func (c *cloud) healthy() {
	c.t.Helper()
	var diagnosis client.Diagnosis
	until(c.t, "no operation is under way, and every host answers", func() bool {
		var err error
		diagnosis, err = c.api.Examine(ctx, client.DoctorOptions{})
		require.NoError(c.t, err)
		return !slices.ContainsFunc(diagnosis.Findings, func(f client.Finding) bool {
			return f.Kind == "busy" || strings.Contains(f.Detail, "no reply from")
		})
	})
	// The machines have no time server to reach.
	require.Empty(c.t,
		slices.DeleteFunc(diagnosis.Findings, func(f client.Finding) bool {
			return !f.Problem && strings.HasPrefix(f.Detail, "clock: ")
		}))
	require.True(c.t, diagnosis.Agrees)
}

// report fails the test if AppArmor denied anything, and shows the machines' logs if the test has failed.
func (c *cloud) report() {
	for _, m := range c.machines {
		if _, err := os.Stat(m.path("console")); err == nil {
			assert.Empty(c.t, m.denials(), "AppArmor's denials on %s", m.name)
		}
	}
	for _, m := range c.machines {
		if c.t.Failed() && m.pid() != 0 {
			journal, _ := m.try("journalctl -q -n 40 -u 'ferry-*' -u libvirtd --since -" +
				time.Since(c.began).Round(time.Second).String())
			c.t.Logf("the journal of %s:\n%s", m.name, journal)
		}
	}
}
