package hostinfo

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/virt/libvirt/connection"
)

// Daemon is what a libvirt daemon says of itself.
type Daemon struct {
	// Address is the path of its socket, or its URI if it has no local socket.
	Address string
	// Version encodes 9.0.1 as 9000001.
	Version uint64
	// DomainTypes are the ways in which it can run Ferry's guests: "qemu", and perhaps "kvm".
	DomainTypes []string
	// SecurityModels are those that it uses, such as "dac" and "apparmor".
	SecurityModels []string
	// QEMU is the account that it runs guests under, or nil for a session daemon, which cannot change it.
	QEMU *Account
}

// Account is a user and a group.
type Account struct{ UID, GID uint32 }

// AskDaemon queries a daemon over a connection of its own. It has no timeout, and fills in Address even if it
// fails.
func AskDaemon(connectionURI string) (Daemon, error) {
	d := Daemon{Address: connectionURI}
	uri, err := url.Parse(connectionURI)
	if err != nil {
		return d, err
	}
	uri = connection.WithSocket(uri)
	d.Address = cmp.Or(uri.Query().Get("socket"), uri.Redacted())
	conn, err := lv.ConnectToURI(uri)
	if err != nil {
		return d, err
	}
	defer func() { _ = conn.Disconnect() }()
	version, versionErr := conn.ConnectGetLibVersion()
	capabilities, err := conn.ConnectGetCapabilities()
	var caps libvirtxml.Caps
	if err := cmp.Or(versionErr, err, caps.Unmarshal(capabilities)); err != nil {
		return d, err
	}
	d.Version, d.DomainTypes = version, domainTypes(&caps)
	for _, model := range caps.Host.SecModel {
		d.SecurityModels = append(d.SecurityModels, model.Name)
		if model.Name == "dac" && len(model.Labels) > 0 {
			d.QEMU = new(Account)
			if _, err := fmt.Sscanf(model.Labels[0].Value, "+%d:+%d", &d.QEMU.UID, &d.QEMU.GID); err != nil {
				return d, fmt.Errorf("QEMU's account %q: %w", model.Labels[0].Value, err)
			}
		}
	}
	return d, nil
}

// Uses reports whether the daemon confines guests with a security model.
func (d Daemon) Uses(model string) bool { return slices.Contains(d.SecurityModels, model) }

// CPUSupportsKVM reports whether the text of /proc/cpuinfo shows hardware virtualisation.
func CPUSupportsKVM(cpuinfo []byte) bool { return hardwareVirtualisation.Match(cpuinfo) }

// BridgeNames lists the bridges that guests could be plugged into.
func BridgeNames() ([]string, error) { return Bridges(context.Background()) }
