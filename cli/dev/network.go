package dev

import (
	"context"
	"slices"

	"github.com/ferry/ferry/cli/dev/libvirtd"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

// chooseNetworking plugs guests into real bridges if the machine has them all and the cloud may use
// them. The first start decides, since a host's domains stay with the kind of libvirtd that defined them.
func (c *cloud) chooseNetworking(context.Context) (err error) {
	networks := c.cfg.Network.Flat
	bridged := len(networks) > 0 && libvirtd.CanBeSystem(c.dir) &&
		!slices.ContainsFunc(networks, func(n config.FlatNetwork) bool { return !hostinfo.HasBridge(n.Bridge) })
	c.cfg.Libvirt.Networking, err = c.remember("networking", map[bool]string{true: "bridge", false: "user"}[bridged])
	return err
}
