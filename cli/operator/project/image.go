package project

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func imageCommand() *cobra.Command {
	var offered bool
	list := session.Command("list", "List the images that your project can boot", func(s *session.Session) error {
		return listImages(s, offered)
	})
	list.Flags().BoolVar(&offered, "offered", false,
		"list those that other projects offer, and that you have not accepted")
	cmd := &cobra.Command{Use: "image", Short: "List and delete images, and share them between projects"}
	cmd.Example = "  ferry image list\n  ferry image share debian-12 web\n  ferry image accept 3f2a9c1e-7d41-4b0e-9a55-0c6b1f0e2d77"
	cmd.AddCommand(list,
		session.Command("delete IMAGE", "Delete an image; its servers keep their disks", deleteImage),
		sharingCommand("share", "Offer an image to another project, which then accepts it", (*client.Client).ShareImage),
		sharingCommand("unshare", "Take an offer back; the project's servers keep their disks",
			(*client.Client).UnshareImage),
		session.Command("accept ID", "Put an image that was offered into your project's lists",
			func(s *session.Session) error { return s.API.AcceptImage(s.Ctx, s.Args[0]) }))
	return cmd
}

func sharingCommand(
	verb, short string, change func(*client.Client, context.Context, string, string) error,
) *cobra.Command {
	return session.Command(verb+" IMAGE PROJECT", short, func(s *session.Session) error {
		image, imageErr := s.API.Image(s.Ctx, s.Args[0])
		project, projectErr := s.ProjectID(s.Args[1])
		if err := cmp.Or(imageErr, projectErr); err != nil {
			return err
		}
		return change(s.API, s.Ctx, image.ID, project)
	})
}

func listImages(s *session.Session, offered bool) error {
	list := s.API.Images
	if offered {
		list = s.API.ImagesOffered
	}
	images, err := list(s.Ctx)
	if err != nil {
		return err
	}
	t := output.Table{{"ID", "NAME", "STATUS", "FORMAT", "SIZE", "VISIBILITY", "PROJECT"}}
	for _, i := range images {
		t.Add(i.ID, i.Name, i.Status, i.DiskFormat, output.Size(i.Size), i.Visibility, s.ProjectName(i.Owner))
	}
	return s.Print(images, t)
}

func deleteImage(s *session.Session) error {
	image, err := s.API.Image(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	return s.API.DeleteImage(s.Ctx, image.ID)
}
