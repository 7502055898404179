//go:build compat

package install_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
)

func (s *deployment) ferry(command string) string { return s.on("ctl2", ". ./openrc; ferry "+command) }

// booted waits for the guest's report, which must say that its data is intact.
func (s *deployment) booted(host string) guest.Report {
	s.t.Helper()
	report, err := guest.Await(s.t.Context(), func(context.Context) (string, error) {
		return s.ferry("server log db1") + "\n", nil
	})
	require.NoError(s.t, err)
	require.Equal(s.t, "ok", report.Data)
	assert.Equal(s.t, "libvirt-qemu", s.on(host, "ps -o user:20= -C qemu-system-x86_64"))
	assert.Regexp(s.t, `bridge +br0`,
		s.on(host, "virsh -c qemu:///system domiflist $(virsh -c qemu:///system list --name)"))
	return report
}

func TestAnOperatorFollowsTheDocs(t *testing.T) {
	s := newDeployment(t)
	run(t, checkout, nil, "scripts/package", s.work, "amd64")
	image, err := guest.Image(t.Context(), guest.Records, t.Output())
	require.NoError(t, err)
	run(t, "", nil, "cp", image, filepath.Join(s.work, "guest.qcow2"))

	deploy := s.open("deploy.md")
	deploy.FollowUntil("A first move")
	first := s.booted("host1")
	assert.Equal(t, "ferry", s.on("ctl1", "ps -o user= -C ferry | sort -u"))
	for setting, cause := range map[string]string{
		"database.cafile=":                                  "Access denied",
		"database.cafile=ctl2.crt":                          "certificate signed by unknown authority",
		"bus.cafile=":                                       "certificate signed by unknown authority",
		"bus.password_file=admin.password":                  "username or password not allowed",
		"database.connection=mysql://ferry@192.0.2.1/ferry": "cannot validate certificate for 192.0.2.1",
	} {
		output, err := s.try("ctl2", "ferry config check --set "+setting)
		require.Error(t, err, setting)
		assert.Regexp(t, "FAILED.*"+cause, output)
	}

	deploy.FollowUntil("A second controller")
	resized := s.booted("host2")
	assert.Equal(t, []int{2, 1, 2048}, []int{resized.Boot, resized.CPUs, resized.DiskMiB})
	assert.Greater(t, resized.Writes, first.Writes)
	for machine, wanted := range map[string]map[int]string{
		"ctl1": {
			9771: `ferry_hosts{state="up"} 2`, 9772: `ferry_moves_total{outcome="done"} 1`,
			9773: `ferry_scheduling_seconds_count{outcome="ok"} 2`, 9774: `ferry_minions_connected{cluster="default"} 2`,
		},
		"host2": {
			9775: `ferry_agent_task_seconds_count{outcome="ok",task="finish_resize"} 1`, 9776: `ferry_ready{role="minion"} 1`,
		},
	} {
		for port, line := range wanted {
			assert.Contains(t,
				s.on(machine,
					fmt.Sprintf("curl -fsS 127.0.0.1:%d/metrics | tee scraped; promtool check metrics < scraped", port)), line)
		}
	}

	deploy.FollowUntil("A store for backups")
	for _, service := range []string{"8774", "5671", "3306 -starttls mysql"} {
		assert.Equal(t, s.on("ctl1", "openssl x509 -in ctl1.crt"),
			s.on("ctl2", "openssl s_client -connect ctl1:"+service+" </dev/null 2>/dev/null | openssl x509"),
			"the renewed certificate at %s", service)
	}

	// The backup is taken before the next move, which the second controller carries out alone.
	operating := s.open("operating.md")
	operating.FollowUntil("Restore")
	s.on("ctl1", "systemctl stop ferry-api ferry-conductor ferry-scheduler ferry-master")
	s.on("host1", "rm /var/lib/ferry/compute/bases/*.img")
	assert.NotContains(t, s.ferry("server migrate db1")+s.ferry("move show db1"),
		"send_base", "the second API has the image")
	s.ferry("server confirm db1")
	moved := s.booted("host1")
	assert.Equal(t, 3, moved.Boot)
	s.ferry("server create late --flavor small --image guest --host host2")

	operating.FollowUntil("Upgrades")
	s.ferry("server resize late --flavor large --host host1")
	late, err := guest.Await(t.Context(), func(context.Context) (string, error) {
		return s.ferry("server log late") + "\n", nil
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"ok", "2"}, []string{late.Data, fmt.Sprint(late.Boot)},
		"a server that the backup lacks is managed again")
	s.ferry("server delete late")
	assert.Equal(t, moved, s.booted("host1"), "the guest ran on")
	s.ferry("server migrate db1")
	assert.Greater(t, s.booted("host2").Writes, moved.Writes)
	s.ferry("server revert db1")
	assert.Equal(t, 4, s.booted("host1").Boot)
	s.ferry("doctor")

	logs := run(t, s.dir, nil, "sh", "-c", "cat */empty/var/log/ferry-*.log")
	require.Contains(t, logs, "the agent is ready")
	for secret := range strings.FieldsSeq(s.on("ctl1", "cat *.password; cut -d. -f1 *.token")) {
		assert.NotContains(t, logs, secret)
	}
}
