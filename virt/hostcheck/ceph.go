package hostcheck

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/rbd"
)

// cephTimeout keeps a cluster that is down from holding up the other checks' findings.
const cephTimeout = 10 * time.Second

// ceph finds no problem that stops guests, since those without rbd volumes need none of this.
func (h host) ceph() (found []virt.Finding) {
	settings := h.cfg.Ceph
	if !settings.Enabled() {
		return ok("this host has no rbd volumes, since ceph.rbd_pool is not set")
	}
	ctx := context.Background()
	for _, program := range []string{"rbd", "rados", "ceph", "ceph-authtool"} {
		if _, err := process.Find(program); err != nil {
			return problem("install ceph-common", "%v, and rbd volumes need it", err)
		}
	}
	// With its module, QEMU complains instead that no image is named.
	_, err := process.Run(ctx, "qemu-img", "info", "--image-opts", "driver=rbd")
	if err != nil && strings.Contains(err.Error(), "Unknown driver") {
		found = problem("install qemu-block-extra", "QEMU has no driver for Ceph")
	}
	found = slices.Concat(found, h.cephConf(), h.cephKeyring())
	settings.Timeout.Duration = min(settings.Timeout.Duration, cephTimeout)
	pool := rbd.New(settings)
	if _, err = pool.Key(ctx); err == nil {
		_, err = pool.List(ctx)
	}
	if err != nil {
		found = append(found, problem("see `ceph status`, and check the settings in [ceph]",
			"the pool %s cannot be used: %v", settings.Pool, err)...)
	}
	return orOK(found, "the pool %s answers to client.%s", settings.Pool, settings.User)
}

// cephConf checks that QEMU may read Ceph's configuration file.
func (h host) cephConf() []virt.Finding {
	path := h.cfg.Ceph.Conf
	info, err := os.Stat(path)
	switch resolved, _ := filepath.EvalSymlinks(path); {
	case err != nil:
		return problem("copy the output of `ceph config generate-minimal-conf` there", "ceph.rbd_ceph_conf: %v", err)
	case h.daemon == nil || h.daemon.QEMU == nil:
	case h.daemon.QEMU.UID != 0 && info.Mode()&0o004 == 0 && info.Mode()&0o040 == 0:
		return problem("run `chmod 644 "+path+"`", "QEMU's account may not read %s", path)
	case h.daemon.Uses("apparmor") && (filepath.Dir(resolved) != "/etc/ceph" || filepath.Ext(resolved) != ".conf"):
		return note("move it to /etc/ceph/NAME.conf, unless a local rule allows it",
			"libvirt's AppArmor profile does not let guests read %s", resolved)
	}
	return nil
}

func (h host) cephKeyring() []virt.Finding {
	path := h.cfg.Ceph.Keyring
	if info, err := os.Stat(path); err == nil && info.Mode()&0o006 != 0 {
		return problem("run `chmod 600 "+path+"`, and change the key", "every account may use the key in %s", path)
	}
	return nil
}
