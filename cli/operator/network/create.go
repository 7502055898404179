package network

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

type createFlags struct {
	network         client.Network
	ranges          []string
	subnet          subnetFlags
	router, gateway string
}

func createCommand() *cobra.Command {
	var f createFlags
	cmd := session.Command("create NAME", "Make a network, with its subnets and a router if asked",
		func(s *session.Session) error { return createNetwork(s, f) })
	cmd.Example = "  ferry network create web --cidr 10.0.1.0/24 --gateway public\n" +
		"  ferry network create db --cidr 10.0.2.0/24 --cidr fd00:2::/64 --router web"
	flags := cmd.Flags()
	flags.StringArrayVar(&f.ranges, "cidr", nil, "give it a subnet with this `RANGE`; repeat for more")
	f.subnet.addTo(cmd)
	flags.StringVar(&f.gateway, "gateway", "", "join it to a new router, whose gateway is on this external `NETWORK`")
	flags.StringVar(&f.router, "router", "", "join it to this existing `ROUTER`")
	cmd.MarkFlagsMutuallyExclusive("gateway", "router")
	flags.StringVar(&f.network.Description, "description", "", "a `TEXT` to keep with it")
	flags.IntVar(&f.network.MTU, "mtu", 0, "its largest packet, in `BYTES` (default: the most that fits)")
	flags.BoolVar(&f.network.Shared, "shared", false, "let every project use it (for administrators)")
	flags.BoolVar(&f.network.External, "external", false, "let routers have gateways on it (for administrators)")
	flags.StringVar(&f.network.PhysicalNetwork, "provider", "",
		"put it on the physical network of this `NAME` (for administrators)")
	flags.IntVar(&f.network.VLAN, "vlan", 0, "the VLAN's `ID` on that physical network")
	return cmd
}

func (f *createFlags) check(s *session.Session) error {
	for _, flag := range []string{"gateway", "router", "dns", "no-dhcp"} {
		if s.Flags.Changed(flag) && len(f.ranges) == 0 {
			return fmt.Errorf("--%s needs a subnet: give --cidr", flag)
		}
	}
	switch {
	case s.Flags.Changed("vlan") && f.network.PhysicalNetwork == "":
		return errors.New("--vlan needs --provider")
	case s.Flags.Changed("vlan"):
		f.network.Type = "vlan"
	case f.network.PhysicalNetwork != "":
		f.network.Type = "flat"
	}
	return nil
}

// findRouter returns the router that the flags name, a router without an id if one is to be made, or nil.
func (f *createFlags) findRouter(s *session.Session) (*client.Router, error) {
	switch {
	case s.Flags.Changed("router"):
		router, err := s.API.Routers().Find(s.Ctx, f.router)
		return &router, err
	case s.Flags.Changed("gateway"):
		router, err := newRouter(s, f.network.Name, f.gateway)
		return &router, err
	}
	return nil, nil
}

func createNetwork(s *session.Session, f createFlags) error {
	f.network.Name = s.Args[0]
	if err := f.check(s); err != nil {
		return err
	}
	subnets, subnetsErr := f.subnet.read(f.network.Name, f.ranges...)
	router, err := f.findRouter(s)
	if err := errors.Join(subnetsErr, err); err != nil {
		return err
	}
	b := builder{Session: s}
	id, err := b.build(f.network, subnets, router)
	if err != nil {
		return errors.Join(err, b.takeBack())
	}
	return showNetwork(s, id)
}

// builder makes several resources, and remembers how to remove each if a later one is refused.
type builder struct {
	*session.Session
	undo []func(context.Context) error
}

func (b *builder) build(wanted client.Network, subnets []client.Subnet, router *client.Router) (string, error) {
	network, err := b.API.Networks().Create(b.Ctx, wanted)
	if err != nil {
		return "", err
	}
	b.undo = append(b.undo, func(ctx context.Context) error { return b.API.Networks().Delete(ctx, network.ID) })
	for i := range subnets {
		subnets[i].NetworkID = network.ID
		if subnets[i], err = b.API.Subnets().Create(b.Ctx, subnets[i]); err != nil {
			return "", err
		}
	}
	if router == nil {
		return network.ID, nil
	}
	if router.ID == "" {
		if *router, err = b.API.Routers().Create(b.Ctx, *router); err != nil {
			return "", err
		}
		b.undo = append(b.undo, func(ctx context.Context) error { return b.API.Routers().Delete(ctx, router.ID) })
	}
	for _, subnet := range subnets {
		if err := b.API.AddRouterSubnet(b.Ctx, router.ID, subnet.ID); err != nil {
			return "", err
		}
		b.undo = append(b.undo, func(ctx context.Context) error {
			return b.API.RemoveRouterSubnet(ctx, router.ID, subnet.ID)
		})
	}
	return network.ID, nil
}

// takeBack goes on after an interrupt.
func (b *builder) takeBack() error {
	for _, undo := range slices.Backward(b.undo) {
		if err := undo(context.WithoutCancel(b.Ctx)); err != nil {
			return fmt.Errorf("a part of the network is left; see `ferry network list`: %w", err)
		}
	}
	return nil
}
