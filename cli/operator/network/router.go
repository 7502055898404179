package network

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func routerCommand() *cobra.Command {
	var gateway string
	create := session.Command("create NAME", "Make a router", func(s *session.Session) error {
		router, err := newRouter(s, s.Args[0], gateway)
		if err != nil {
			return err
		} else if router, err = s.API.Routers().Create(s.Ctx, router); err != nil {
			return err
		}
		return showRouter(s, router.ID)
	})
	create.Flags().StringVar(&gateway, "gateway", "", "give it a gateway on this external `NETWORK`")
	remove := deletion[client.Router]{
		use: "delete ROUTER...", short: "Delete routers", kind: "router",
		collection: (*client.Client).Routers, id: func(r client.Router) string { return r.ID }, before: detachRouter,
	}.command()
	remove.Flags().Bool("detach", false, "take each off its subnets first")
	cmd := &cobra.Command{Use: "router", Short: "Join subnets to each other, and to an external network"}
	cmd.Example = "  ferry network router create edge --gateway public\n  ferry network router add edge 10.0.1.0/24"
	cmd.AddCommand(create, remove, listCommand("list", "List routers", listRouters),
		session.Command("show ROUTER", "Show a router and its interfaces",
			func(s *session.Session) error { return showRouter(s, s.Args[0]) }),
		interfaceCommand("add ROUTER SUBNET", "Join a subnet to a router", (*client.Client).AddRouterSubnet),
		interfaceCommand("remove ROUTER SUBNET", "Take a subnet off a router", (*client.Client).RemoveRouterSubnet))
	return cmd
}

// newRouter describes a router, with a gateway on the network that --gateway names.
func newRouter(s *session.Session, name, external string) (client.Router, error) {
	router := client.Router{NetworkResource: client.NetworkResource{Name: name}}
	if !s.Flags.Changed("gateway") {
		return router, nil
	}
	network, err := s.API.Network(s.Ctx, external)
	if err != nil {
		return router, fmt.Errorf("--gateway must name an external network: %w", err)
	}
	router.Gateway = &client.RouterGateway{NetworkID: network.ID}
	return router, nil
}

func gatewayOf(router client.Router, networks names) string {
	if router.Gateway == nil {
		return ""
	}
	return addresses(router.Gateway.FixedIPs) + " on " + networks.of(router.Gateway.NetworkID)
}

func interfacesOf(s *session.Session, routerID string) ([]client.Port, error) {
	ports, err := s.API.Ports().List(s.Ctx, client.NetworkFilter{DeviceID: routerID})
	return slices.DeleteFunc(ports, func(p client.Port) bool { return p.DeviceOwner != "network:router_interface" }), err
}

func listRouters(s *session.Session, f client.NetworkFilter) error {
	routers, err := s.API.Routers().List(s.Ctx, f)
	if err != nil {
		return err
	}
	networks := networkNames(s)
	return s.Print(routers, table(s, []string{"NAME", "STATUS", "GATEWAY"}, routers,
		func(r client.Router) (client.NetworkResource, []string) {
			return r.NetworkResource, []string{r.Name, r.Status, gatewayOf(r, networks)}
		}))
}

func showRouter(s *session.Session, nameOrID string) error {
	router, err := s.API.Routers().Find(s.Ctx, nameOrID)
	if err != nil {
		return err
	}
	interfaces, err := interfacesOf(s, router.ID)
	if err != nil {
		return err
	}
	networks := networkNames(s)
	var t output.Table
	t.Field("id", router.ID)
	t.Field("name", router.Name)
	t.Field("description", router.Description)
	t.Field("status", router.Status)
	t.Field("gateway", gatewayOf(router, networks))
	for _, port := range interfaces {
		t.Field("interface", addresses(port.FixedIPs)+" on "+networks.of(port.NetworkID))
	}
	return s.Print(struct {
		client.Router
		Interfaces []client.Port `json:"interfaces"`
	}{router, interfaces}, t)
}

func interfaceCommand(
	use, short string, change func(api *client.Client, ctx context.Context, routerID, subnetID string) error,
) *cobra.Command {
	return session.Command(use, short, func(s *session.Session) error {
		router, routerErr := s.API.Routers().Find(s.Ctx, s.Args[0])
		subnet, err := s.API.Subnets().Find(s.Ctx, s.Args[1])
		if err := errors.Join(routerErr, err); err != nil {
			return err
		} else if err := change(s.API, s.Ctx, router.ID, subnet.ID); err != nil {
			return err
		}
		return showRouter(s, router.ID)
	})
}

func detachRouter(s *session.Session, router client.Router) error {
	if detach, _ := s.Flags.GetBool("detach"); !detach {
		return nil
	}
	interfaces, err := interfacesOf(s, router.ID)
	for _, port := range interfaces {
		for _, ip := range port.FixedIPs {
			if err := s.API.RemoveRouterSubnet(s.Ctx, router.ID, ip.SubnetID); err != nil {
				return err
			}
		}
	}
	return err
}
