package host

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func failoverCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "failover", Short: "Show what became of dead hosts' servers, and disarm failover"}
	cmd.Example = "  ferry failover list\n  ferry failover show host1\n  ferry failover disarm --reason 'new switches'"
	var host, reason string
	list := session.Command("list", "List failovers, newest first", func(s *session.Session) error {
		return listFailovers(s, host)
	})
	list.Flags().StringVar(&host, "host", "", "list only this `HOST`'s")
	disarm := session.Command("disarm", "Fence no host unasked, until failover is armed again",
		func(s *session.Session) error { return armFailover(s, false, reason) })
	disarm.Flags().StringVar(&reason, "reason", "", "the `TEXT` that tells others why")
	cmd.AddCommand(list,
		session.Command("show FAILOVER", "Show a failover's servers; a host's name stands for its latest failover",
			func(s *session.Session) error {
				f, err := s.API.Failover(s.Ctx, s.Args[0])
				if err != nil {
					return err
				}
				return printFailover(s, f)
			}),
		session.Command("status", "Show whether failover is on, and why a host that is down is not fenced",
			showFailoverStatus),
		disarm,
		session.Command("arm", "Undo a disarm", func(s *session.Session) error { return armFailover(s, true, "") }))
	return cmd
}

func startedBy(f client.Failover) string {
	if f.Automatic {
		return "Ferry"
	}
	return cmp.Or(f.UserName, "-")
}

func listFailovers(s *session.Session, host string) error {
	failovers, err := s.API.Failovers(s.Ctx, host)
	if err != nil {
		return err
	}
	t := output.Table{{"ID", "HOST", "STATE", "STARTED", "BY"}}
	for _, f := range failovers {
		t.Add(f.ID, f.Host, f.State, output.LocalTime(f.StartedAt), startedBy(f))
	}
	return s.Print(failovers, t)
}

func printFailover(s *session.Session, f client.Failover) error {
	var t output.Table
	t.Field("ID", f.ID)
	t.Field("Host", f.Host)
	t.Field("State", f.State)
	t.Field("Outcome", f.Outcome)
	t.Field("Started by", startedBy(f))
	t.Field("Evidence", f.Evidence)
	t.Field("Last heartbeat", output.LocalTime(f.LastHeardAt))
	t.Field("Started", output.LocalTime(f.StartedAt))
	if f.FencedAt != nil {
		t.Field("Known to be off", output.LocalTime(*f.FencedAt))
	}
	return s.Print(f, append([]output.Table{t}, failoverTables(f.Servers)...)...)
}

// armFailover shows no status, since that would need a conductor.
func armFailover(s *session.Session, armed bool, reason string) error {
	return s.API.ArmFailover(s.Ctx, client.FailoverArming{Armed: &armed, Reason: reason})
}

func showFailoverStatus(s *session.Session) error {
	status, err := s.API.FailoverStatus(s.Ctx)
	if err != nil {
		return err
	}
	var t output.Table
	switch {
	case !status.Enabled:
		t.Field("Failover", "off, since failover.enabled is not set")
	case status.Armed:
		t.Field("Failover", "armed")
	default:
		t.Field("Failover", "disarmed")
	}
	if status.DisarmedAt != nil {
		t.Field("Disarmed", output.LocalTime(*status.DisarmedAt)+", by "+status.DisarmedBy)
		t.Field("Reason", status.Reason)
	}
	if len(status.Held) == 0 {
		return s.Print(status, t)
	}
	held := output.Table{{"DOWN, AND NOT FENCED", "WHY"}}
	for _, h := range status.Held {
		held.Add(h.Host, h.Reason)
	}
	return s.Print(status, t, held)
}
