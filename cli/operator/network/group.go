package network

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func groupCommand() *cobra.Command {
	var description string
	create := session.Command("create NAME", "Make a group, which allows all that leaves and nothing that arrives",
		func(s *session.Session) error {
			group, err := s.API.SecurityGroups().Create(s.Ctx,
				client.SecurityGroup{NetworkResource: client.NetworkResource{Name: s.Args[0], Description: description}})
			if err != nil {
				return err
			}
			return showGroup(s, group.ID)
		})
	create.Flags().StringVar(&description, "description", "", "a `TEXT` to keep with it")
	cmd := &cobra.Command{Use: "group", Short: "Make security groups, and put servers into them"}
	cmd.Example = "  ferry network group create web\n  ferry network group add web web1"
	cmd.AddCommand(create, listCommand("list", "List security groups", listGroups),
		session.Command("show GROUP", "Show a group and its rules",
			func(s *session.Session) error { return showGroup(s, s.Args[0]) }),
		memberCommand("add GROUP SERVER", "Put a server into a group", (*client.Client).AddToSecurityGroup),
		memberCommand("remove GROUP SERVER", "Take a server out of a group", (*client.Client).RemoveFromSecurityGroup),
		deletion[client.SecurityGroup]{
			use: "delete GROUP...", short: "Delete groups that no port is in", kind: "security group",
			collection: (*client.Client).SecurityGroups, id: func(g client.SecurityGroup) string { return g.ID },
		}.command())
	return cmd
}

func listGroups(s *session.Session, f client.NetworkFilter) error {
	groups, err := s.API.SecurityGroups().List(s.Ctx, f)
	if err != nil {
		return err
	}
	return s.Print(groups, table(s, []string{"NAME", "RULES", "DESCRIPTION"}, groups,
		func(g client.SecurityGroup) (client.NetworkResource, []string) {
			return g.NetworkResource, []string{g.Name, fmt.Sprint(len(g.Rules)), g.Description}
		}))
}

func showGroup(s *session.Session, nameOrID string) error {
	group, err := s.API.SecurityGroups().Find(s.Ctx, nameOrID)
	if err != nil {
		return err
	}
	var t output.Table
	t.Field("id", group.ID)
	t.Field("name", group.Name)
	t.Field("description", group.Description)
	return s.Print(group, t, ruleTable(s, group.Rules...))
}

func memberCommand(
	use, short string, change func(api *client.Client, ctx context.Context, serverID, group string) error,
) *cobra.Command {
	return session.Command(use, short, func(s *session.Session) error {
		server, err := s.API.Server(s.Ctx, s.Args[1])
		if err != nil {
			return err
		} else if err := change(s.API, s.Ctx, server.ID, s.Args[0]); err != nil {
			return err
		} else if server, err = s.API.Server(s.Ctx, server.ID); err != nil {
			return err
		}
		return s.Print(server,
			output.Table{{"server", server.Name}, {"groups", cmp.Or(strings.Join(server.SecurityGroups, ", "), "none")}})
	})
}
