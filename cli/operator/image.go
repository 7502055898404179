package operator

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

func imageCommand() *cobra.Command {
	var offered bool
	list := command("list", "List the images that your project can boot", func(s *session) error { return s.listImages(offered) })
	list.Flags().BoolVar(&offered, "offered", false, "list those that other projects offer, and that you have not accepted")
	cmd := &cobra.Command{Use: "image", Short: "List images, and share them between projects"}
	cmd.Example = "  ferry image list\n  ferry image share debian-12 web\n  ferry image accept 3f2a9c1e-7d41-4b0e-9a55-0c6b1f0e2d77"
	cmd.AddCommand(list,
		sharing("share", "Offer an image to another project, which then accepts it", (*client.Client).ShareImage),
		sharing("unshare", "Take an offer back; the project's servers keep their disks", (*client.Client).UnshareImage),
		command("accept ID", "Put an image that was offered into your project's lists", func(s *session) error { return s.api.AcceptImage(s.ctx, s.args[0]) }))
	return cmd
}

func sharing(verb, short string, change func(*client.Client, context.Context, string, string) error) *cobra.Command {
	return command(verb+" IMAGE PROJECT", short, func(s *session) error {
		image, imageErr := s.api.Image(s.ctx, s.args[0])
		project, projectErr := s.projectID(s.args[1])
		if err := cmp.Or(imageErr, projectErr); err != nil {
			return err
		}
		return change(s.api, s.ctx, image.ID, project)
	})
}

func (s *session) listImages(offered bool) error {
	list := s.api.Images
	if offered {
		list = s.api.ImagesOffered
	}
	images, err := list(s.ctx)
	if err != nil {
		return err
	}
	t := table{{"ID", "NAME", "STATUS", "FORMAT", "SIZE", "VISIBILITY", "PROJECT"}}
	for _, i := range images {
		t.add(i.ID, i.Name, i.Status, i.DiskFormat, size(i.Size), i.Visibility, s.projectName(i.Owner))
	}
	return s.print(images, t)
}
