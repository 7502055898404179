package network

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func ofServer(port client.Port) bool { return strings.HasPrefix(port.DeviceOwner, "compute:") }

// user says what has a port.
func user(port client.Port, servers names) string {
	if ofServer(port) {
		return servers.of(port.DeviceID)
	}
	return strings.ReplaceAll(strings.TrimPrefix(port.DeviceOwner, "network:"), "_", " ")
}

func portTable(s *session.Session, ports ...client.Port) output.Table {
	servers := serverNames(s)
	return table(s, []string{"NAME", "ADDRESSES", "STATUS", "USED BY"}, ports,
		func(p client.Port) (client.NetworkResource, []string) {
			return p.NetworkResource, []string{p.Name, addresses(p.FixedIPs), p.Status, user(p, servers)}
		})
}

func portCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "port", Short: "Keep addresses that outlive their servers, and attach them"}
	cmd.Example = "  ferry network port create web --name vip --address 10.0.1.10\n  ferry network port attach vip web1"
	cmd.AddCommand(listCommand("list [SERVER]", "List the project's ports, or a server's", listPorts),
		session.Command("show PORT", "Show a port, and why it is down",
			func(s *session.Session) error { return showPort(s, s.Args[0]) }),
		createPortCommand(),
		session.Command("attach PORT SERVER", "Give a server a port, running or not", attachPort),
		session.WaitingCommand("detach PORT",
			"Take a port from its server; one that was made with it is deleted", detachPort),
		deletion[client.Port]{
			use: "delete PORT...", short: "Delete ports", kind: "port",
			collection: (*client.Client).Ports, id: func(p client.Port) string { return p.ID },
		}.command())
	return cmd
}

func listPorts(s *session.Session, f client.NetworkFilter) error {
	if len(s.Args) > 0 {
		server, err := s.API.Server(s.Ctx, s.Args[0])
		if err != nil {
			return err
		}
		f = client.NetworkFilter{DeviceID: server.ID}
	}
	ports, err := s.API.Ports().List(s.Ctx, f)
	if err != nil {
		return err
	}
	return s.Print(ports, portTable(s, ports...))
}

func showPort(s *session.Session, nameOrID string) error {
	port, err := s.API.Ports().Find(s.Ctx, nameOrID)
	if err != nil {
		return err
	}
	var t output.Table
	t.Field("id", port.ID)
	t.Field("name", port.Name)
	t.Field("description", port.Description)
	t.Field("status", port.Status)
	t.Field("because", port.StatusReason)
	t.Field("network", networkNames(s).of(port.NetworkID))
	t.Field("addresses", addresses(port.FixedIPs))
	t.Field("mac", port.MAC)
	t.Field("used by", user(port, serverNames(s)))
	t.Field("port security", yesNo(port.PortSecurity != nil && *port.PortSecurity))
	t.Field("groups", groupNames(s).join(port.GroupIDs))
	return s.Print(port, t)
}

func createPortCommand() *cobra.Command {
	var wanted client.Port
	var fixed, groups []string
	cmd := session.Command("create NETWORK", "Make a port, which keeps its addresses until it is deleted",
		func(s *session.Session) error {
			network, err := s.API.Network(s.Ctx, s.Args[0])
			if err != nil {
				return err
			}
			wanted.NetworkID = network.ID
			for _, address := range fixed {
				wanted.FixedIPs = append(wanted.FixedIPs, client.FixedIP{Address: address})
			}
			for _, name := range groups {
				group, err := s.API.SecurityGroups().Find(s.Ctx, name)
				if err != nil {
					return err
				}
				wanted.GroupIDs = append(wanted.GroupIDs, group.ID)
			}
			port, err := s.API.Ports().Create(s.Ctx, wanted)
			if err != nil {
				return err
			}
			return showPort(s, port.ID)
		})
	cmd.Flags().StringVar(&wanted.Name, "name", "", "its `NAME`")
	cmd.Flags().StringArrayVar(&fixed, "address", nil, "an `ADDRESS` for it; repeat for more (default: the cloud picks)")
	cmd.Flags().StringArrayVar(&groups, "security-group", nil,
		"put it into a security `GROUP`; repeat for more (default: the group default)")
	return cmd
}

func attachPort(s *session.Session) error {
	port, portErr := s.API.Ports().Find(s.Ctx, s.Args[0])
	server, err := s.API.Server(s.Ctx, s.Args[1])
	if err := errors.Join(portErr, err); err != nil {
		return err
	} else if err := s.API.AttachPort(s.Ctx, server.ID, port.ID); err != nil {
		return err
	}
	return showPort(s, port.ID)
}

func detachPort(s *session.Session) error {
	port, err := s.API.Ports().Find(s.Ctx, s.Args[0])
	if err != nil {
		return err
	} else if !ofServer(port) {
		return fmt.Errorf("port %s is not attached to a server", s.Args[0])
	}
	request, err := s.API.DetachPort(s.Ctx, port.DeviceID, port.ID)
	if err == nil && !s.NoWait {
		_, err = progress.Follow(s.Ctx, s.API, request, s.Notes)
	}
	if errors.Is(err, context.Canceled) {
		return errors.New("stopped waiting; the work goes on. See `ferry network port list`")
	} else if err != nil {
		return err
	}
	return s.Print(request)
}
