package server

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func evacuateCommand() *cobra.Command {
	var options client.EvacuationOptions
	cmd := multiServerCommand("evacuate", "Restart servers of a dead host on others, from shared storage or standbys",
		func(s *session.Session) error {
			return actAndShow(s, func(id string) (client.Request, error) { return s.API.Evacuate(s.Ctx, id, options) })
		})
	cmd.Example = "  ferry host force-down host1\n  ferry server evacuate --filter host=host1"
	cmd.Flags().StringVar(&options.Host, "host", "", "the new `HOST` (default: the scheduler picks)")
	cmd.Flags().BoolVar(&options.LoseDisks, "lose-disks", false, "build it afresh from its image, with none of its data")
	cmd.Flags().BoolVar(&options.AcceptLag, "accept-lag", false, "start a standby that is older than failover.max_lag")
	cmd.Flags().BoolVar(&options.LeaveVolumes, "leave-volumes", false,
		"detach the local volumes that cannot come along; their data stays on the dead host")
	return cmd
}

// DescribeRecovery says what a start from a standby keeps, and what it loses.
func DescribeRecovery(r client.Recovery) string {
	text := "disks as of " + r.At.Local().Format(time.DateTime+".000") + "; later writes are lost"
	if len(r.LostSnapshots) > 0 {
		text += ", and the snapshots " + strings.Join(r.LostSnapshots, ", ")
	}
	return text
}
