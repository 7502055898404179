package server

import (
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func imageCommand() *cobra.Command {
	var properties []string
	create := session.WaitingCommand("create SERVER NAME", "Save a server's root disk as an image, while it runs",
		func(s *session.Session) error { return saveImage(s, properties) })
	create.Flags().StringArrayVar(&properties, "property", nil, "a property of the image, as `KEY=VALUE`")
	cmd := &cobra.Command{Use: "image", Short: "Make images of servers"}
	cmd.Example = "  ferry server image create web1 web-golden\n" +
		"  ferry server create web2 --flavor m1.small --image web-golden"
	cmd.AddCommand(create)
	return cmd
}

func saveImage(s *session.Session, pairs []string) error {
	properties, err := session.ParseKeyValues(pairs)
	if err != nil {
		return err
	}
	var id string
	_, err = act(s, func(serverID string) (request client.Request, err error) {
		id, request, err = s.API.SaveImage(s.Ctx, serverID, s.Args[1], properties)
		return request, err
	})
	if err != nil {
		return err
	}
	image, err := s.API.Image(s.Ctx, id)
	if err != nil {
		return err
	}
	var t output.Table
	t.Field("ID", image.ID)
	t.Field("Name", image.Name)
	return s.Print(image, t)
}
