package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

func minionCommand() *cobra.Command {
	var targetType func() string
	list := session.WithLocal(session.Command("list [TARGET]",
		"List minions, and whether each can be given a job now", func(s *session.Session) error {
			return listMinions(s, append(s.Args, "*")[0], targetType(), len(s.Args) > 0)
		}))
	targetType = session.TargetFlags(list)
	cmd := &cobra.Command{Use: "minion", Short: "Show and label the hosts that can be given jobs"}
	cmd.Example = "  ferry minion list\n  ferry minion label host1 rack=r4"
	cmd.AddCommand(list,
		session.Command("label MINION KEY=VALUE...", "Set trusted labels; KEY= removes one", labelMinion))
	return cmd
}

func listMinions(s *session.Session, target, targetType string, mustMatch bool) error {
	minions, err := s.API.Minions(s.Ctx, target, targetType)
	if err != nil {
		return err
	}
	if mustMatch && len(minions) == 0 {
		return fmt.Errorf("no minion matches the %s %q", targetType, target)
	}
	slices.SortFunc(minions, func(a, b client.Minion) int { return natural.Compare(a.Name, b.Name) })
	t := output.Table{{"NAME", "STATUS", "SINCE", "CLUSTER", "ZONE", "LABELS"}}
	for _, m := range minions {
		since := "-"
		if m.SeenAt != nil && m.Status != "master_down" {
			since = output.LocalTime(*m.SeenAt)
		}
		var labels []string
		for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
			labels = append(labels, key+"="+m.Labels[key])
		}
		t.Add(m.Name, m.Status, since, m.Cluster, cmp.Or(m.Zone, "-"), strings.Join(labels, ", "))
	}
	return s.Print(minions, t)
}

func labelMinion(s *session.Session) error {
	labels, err := session.ParseKeyValues(s.Args[1:])
	if err != nil {
		return err
	}
	if err := s.API.LabelMinion(s.Ctx, s.Args[0], labels); err != nil {
		return err
	}
	return listMinions(s, s.Args[0], "list", true)
}
