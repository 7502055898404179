package dev

import (
	"context"
	"slices"

	"github.com/ferry/ferry/cli/dev/libvirtd"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

// These are the values of --network.
const (
	networkFlat = "flat"
	networkOVN  = "ovn"
)

func (c *cloud) useNetwork(cfg *config.Config) {
	if c.network == networkFlat {
		cfg.Network.Flat = []config.FlatNetwork{config.DevNetwork()}
	} else {
		cfg.Network.NorthboundConnection = config.SimulatedOVN
	}
}

// chooseNetworking plugs guests into real bridges if the machine has every configured bridge and the cloud is
// allowed to use them. The choice of the first start is kept, because a host's domains stay with the kind of
// libvirtd (system or session) that defined them.
func (c *cloud) chooseNetworking(context.Context) (err error) {
	networks := c.cfg.Network.Flat
	bridged := len(networks) > 0 && libvirtd.CanUseSystemMode(c.dir) &&
		!slices.ContainsFunc(networks, func(n config.FlatNetwork) bool { return !hostinfo.HasBridge(n.Bridge) })
	c.cfg.Libvirt.Networking, err = c.loadOrStore("networking", map[bool]string{true: "bridge", false: "user"}[bridged])
	return err
}
