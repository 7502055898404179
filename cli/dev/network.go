package dev

import (
	"context"
	"fmt"
	"os"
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

// chooseNetworking plugs guests into real bridges if the cloud has its own OVN, or if the machine has every
// configured bridge and the cloud is allowed to use them. The choice of the first start is kept, because a host's
// domains stay with the kind of libvirtd (system or session) that defined them.
func (c *cloud) chooseNetworking(context.Context) error {
	first := c.network
	if _, err := os.Stat(c.path("networking")); err == nil {
		first = networkFlat // Earlier releases did not store the flag.
	}
	first, err := c.loadOrStore("network", first)
	if err != nil {
		return err
	} else if first != c.network {
		return fmt.Errorf("%s holds a cloud with --network %s: give that, or another --dir", c.dir, first)
	}
	networks := c.cfg.Network.Flat
	bridged := c.needsOVN() || len(networks) > 0 && libvirtd.CanUseSystemMode(c.dir) &&
		!slices.ContainsFunc(networks, func(n config.FlatNetwork) bool { return !hostinfo.HasBridge(n.Bridge) })
	c.cfg.Libvirt.Networking, err = c.loadOrStore("networking", map[bool]string{true: "bridge", false: "user"}[bridged])
	return err
}
