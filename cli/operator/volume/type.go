package volume

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
)

func typeCommand() *cobra.Command {
	var wanted client.VolumeType
	var backend string
	create := session.Command("create NAME", "Add a public type (for administrators)", func(s *session.Session) error {
		if backend != string(cloud.LocalBackend) && backend != string(cloud.RBDBackend) {
			return fmt.Errorf("--backend is %.40q, but must be local or rbd", backend)
		}
		wanted.Name, wanted.Public, wanted.ExtraSpecs = s.Args[0], true, map[string]string{"volume_backend_name": backend}
		made, err := s.API.CreateVolumeType(s.Ctx, wanted)
		if err != nil {
			return err
		}
		return s.Print(made, typeTable(made))
	})
	create.Flags().StringVar(&backend, "backend", string(cloud.LocalBackend), "local or rbd")
	create.Flags().StringVar(&wanted.Description, "description", "", "a `TEXT` to keep with it")
	cmd := &cobra.Command{Use: "type", Short: "List and add the types that say where a volume's data lies"}
	cmd.AddCommand(create,
		session.Command("list", "List the types that the project may use", func(s *session.Session) error {
			types, err := s.API.VolumeTypes(s.Ctx)
			if err != nil {
				return err
			}
			return s.Print(types, typeTable(types...))
		}),
		session.Command("delete TYPE", "Delete a type that no volume has (for administrators)",
			func(s *session.Session) error { return s.API.DeleteVolumeType(s.Ctx, s.Args[0]) }))
	return cmd
}

func typeTable(types ...client.VolumeType) output.Table {
	t := output.Table{{"NAME", "PUBLIC", "EXTRA SPECS", "DESCRIPTION"}}
	for _, v := range types {
		t.Add(v.Name, cmp.Or(yes(v.Public), "no"), cmp.Or(pairs(v.ExtraSpecs), "-"), cmp.Or(v.Description, "-"))
	}
	return t
}
