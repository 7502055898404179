package volume

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func snapshotCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "snapshot", Short: "Keep a volume's data as it is, to make other volumes from"}
	cmd.Example = "  ferry volume snapshot create data monday\n  ferry volume create copy --snapshot monday"
	cmd.AddCommand(
		session.WaitingCommand("create VOLUME NAME", "Take a snapshot of a volume, attached or not", createSnapshot),
		session.Command("list [VOLUME]", "List snapshots, newest first", listSnapshots),
		deletingCommand("delete SNAPSHOT...", "Delete snapshots", "snapshot",
			func(s *session.Session, nameOrID string) (string, error) {
				snapshot, err := s.API.VolumeSnapshot(s.Ctx, nameOrID)
				return snapshot.ID, err
			},
			func(s *session.Session, id string) (client.Request, error) {
				return s.API.DeleteVolumeSnapshot(s.Ctx, id)
			}))
	return cmd
}

// snapshotTable names each snapshot's volume if it is among volumes, and gives its id otherwise.
func snapshotTable(volumes []client.Volume, snapshots ...client.VolumeSnapshot) output.Table {
	names := map[string]string{}
	for _, v := range volumes {
		names[v.ID] = v.Name
	}
	t := output.Table{{"ID", "NAME", "VOLUME", "STATUS", "SIZE", "TAKEN"}}
	for _, v := range snapshots {
		t.Add(v.ID, cmp.Or(v.Name, "-"), cmp.Or(names[v.VolumeID], v.VolumeID), v.Status, size(v.SizeGiB),
			output.LocalTime(v.CreatedAt))
	}
	return t
}

func createSnapshot(s *session.Session) error {
	volume, err := s.API.Volume(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	request, err := s.API.CreateVolumeSnapshot(s.Ctx, volume.ID, s.Args[1])
	if err := await(s, request, err); err != nil {
		return err
	}
	snapshot, err := s.API.VolumeSnapshot(s.Ctx, request.VolumeID)
	if err != nil {
		return err
	}
	return s.Print(snapshot, snapshotTable([]client.Volume{volume}, snapshot))
}

func listSnapshots(s *session.Session) (err error) {
	var only client.Volume
	var volumes []client.Volume
	if len(s.Args) > 0 {
		only, err = s.API.Volume(s.Ctx, s.Args[0])
		volumes = append(volumes, only)
	} else {
		volumes, err = s.API.Volumes(s.Ctx, false)
	}
	if err != nil {
		return err
	}
	snapshots, err := s.API.VolumeSnapshots(s.Ctx, only.ID)
	if err != nil {
		return err
	}
	return s.Print(snapshots, snapshotTable(volumes, snapshots...))
}
