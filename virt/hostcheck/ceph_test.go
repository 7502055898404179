package hostcheck

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

// The cluster is a port of loopback that never answers.
func TestTheWayToCephIsChecked(t *testing.T) {
	services.Need(t, "Ceph")
	r := newRig(t)
	assert.Regexp(t, "^ok: this host has no rbd volumes", formatFindings(t, r.ceph()))

	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = silent.Close() }()
	settings := &r.cfg.Ceph
	settings.Pool, settings.Conf, settings.Keyring = "vms", filepath.Join(r.root,
		"ceph.conf"), filepath.Join(r.root, "key")
	assert.Regexp(t, "^problem: ceph.rbd_ceph_conf: .*\nproblem: the pool vms .*ceph.rbd_keyring: no such file",
		formatFindings(t, r.ceph()))

	r.write("ceph.conf", fmt.Sprintf("[global]\nmon_host = [v2:%s]\n", silent.Addr()))
	_, err = process.Run(t.Context(), "ceph-authtool", "-C", settings.Keyring, "--gen-key", "--name", "client.ferry")
	require.NoError(t, errors.Join(err, os.Chmod(settings.Keyring, 0o644)))
	settings.Timeout.Duration = 2 * time.Second
	assert.Regexp(t, "^problem: QEMU's account may not read .*\nproblem: every account may use the key .*\n"+
		"problem: the pool vms cannot be used: ", formatFindings(t, r.ceph()))

	require.NoError(t, os.Chmod(settings.Conf, 0o644))
	assert.Regexp(t, "^note: libvirt's AppArmor profile does not let guests read", formatFindings(t, r.cephConf()))
	t.Setenv("PATH", r.root)
	assert.Regexp(t, "^problem: rbd is not installed.*ceph-common", formatFindings(t, r.ceph()))
}
