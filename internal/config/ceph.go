package config

import (
	"errors"
	"regexp"
	"strings"
)

// Ceph is the [ceph] section. A host keeps rbd volumes only if it names a pool.
type Ceph struct {
	Pool    string   `toml:"rbd_pool"`
	User    string   `toml:"rbd_user"`
	Conf    string   `toml:"rbd_ceph_conf"`
	Keyring string   `toml:"rbd_keyring"`
	Timeout Duration `toml:"timeout"`
}

// These leave out the characters that have a meaning in QEMU's and Ceph's names for an image.
var (
	cephName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
	cephPath = regexp.MustCompile(`^/[^:=,;#$\\\s]{1,1000}$`)
)

func defaultCeph() Ceph {
	return Ceph{
		User: "ferry", Conf: "/etc/ceph/ceph.conf", Keyring: "/etc/ceph/ceph.client.ferry.keyring", Timeout: seconds(60),
	}
}

// Enabled reports whether the host is to keep rbd volumes.
func (c Ceph) Enabled() bool { return c.Pool != "" }

// validate repeats no value in its messages, because a key may have been pasted in the place of its file.
func (c Ceph) validate() error {
	const (
		name = " must be at most 64 letters, digits, dots, dashes and underscores"
		path = ` must be an absolute path with no spaces, and none of : = , ; # $ \`
	)
	return errors.Join(
		must(!c.Enabled() || cephName.MatchString(c.Pool), "ceph.rbd_pool"+name),
		must(cephName.MatchString(c.User), "ceph.rbd_user"+name),
		must(!strings.HasPrefix(c.User, "client."), `ceph.rbd_user must be the user's name without "client."`),
		must(cephPath.MatchString(c.Conf), "ceph.rbd_ceph_conf"+path),
		must(cephPath.MatchString(c.Keyring), "ceph.rbd_keyring"+path),
		positive("ceph.timeout", c.Timeout.Seconds()),
	)
}
