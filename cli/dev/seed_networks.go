package dev

import (
	"context"
	"fmt"
	"os"

	"github.com/ferry/ferry/cli/dev/ovn"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
)

// seedNetworks makes the networks of --network ovn, with a router between them. It does so once, so that a deleted
// network stays deleted, and it goes on from where a start that was killed has left off.
func (c *cloud) seedNetworks(ctx context.Context) error {
	done := c.path("networks-seeded")
	if _, err := os.Stat(done); err == nil || c.network != networkOVN {
		return nil
	}
	api, err := client.Login(ctx, c.credentials)
	if err == nil {
		err = addNetworks(ctx, api)
	}
	if err != nil {
		return fmt.Errorf("make the networks private and public: %w", err)
	}
	return durable.WriteFile(done, nil, 0o600)
}

func addNetworks(ctx context.Context, api *client.Client) error {
	private, err := addNetwork(ctx, api, client.Network{Name: "private", Shared: true},
		client.Subnet{CIDR: config.DevNetwork().CIDR.String(), DHCP: true})
	if err != nil {
		return err
	}
	public, err := addNetwork(ctx, api,
		client.Network{Name: "public", External: true, Type: "flat", PhysicalNetwork: ovn.Provider},
		client.Subnet{CIDR: ovn.OutsideAddress.Masked().String(), Gateway: ovn.OutsideAddress.Addr().String()})
	if err != nil {
		return err
	}
	router := client.Router{Gateway: &client.RouterGateway{NetworkID: public.NetworkID}}
	router.Name = "router"
	if router, err = findOrCreate(ctx, api.Routers(), router.Name, router); err != nil {
		return err
	}
	joined, err := api.Ports().List(ctx, client.NetworkFilter{NetworkID: private.NetworkID, DeviceID: router.ID})
	if err != nil || len(joined) > 0 {
		return err
	}
	return api.AddRouterSubnet(ctx, router.ID, private.ID)
}

func addNetwork(
	ctx context.Context, api *client.Client, network client.Network, subnet client.Subnet,
) (client.Subnet, error) {
	network, err := findOrCreate(ctx, api.Networks(), network.Name, network)
	if err != nil {
		return subnet, err
	}
	subnet.Name, subnet.NetworkID, subnet.IPVersion = network.Name+"-subnet", network.ID, 4
	return findOrCreate(ctx, api.Subnets(), subnet.Name, subnet)
}

func findOrCreate[T any](ctx context.Context, all client.Collection[T], name string, wanted T) (T, error) {
	if found, err := all.Find(ctx, name); err == nil {
		return found, nil
	}
	return all.Create(ctx, wanted)
}
