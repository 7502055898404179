package operator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

func minionCommand() *cobra.Command {
	var targetType func() string
	list := withLocal(command("list [TARGET]", "List minions, and whether each can be given a job now", func(s *session) error {
		return s.listMinions(append(s.args, "*")[0], targetType(), len(s.args) > 0)
	}))
	targetType = targetFlags(list)
	cmd := &cobra.Command{Use: "minion", Short: "Show and label the hosts that can be given jobs"}
	cmd.Example = "  ferry minion list\n  ferry minion label host1 rack=r4"
	cmd.AddCommand(list, command("label MINION KEY=VALUE...", "Set trusted labels; KEY= removes one", (*session).labelMinion))
	return cmd
}

func (s *session) listMinions(target, targetType string, mustMatch bool) error {
	minions, err := s.api.Minions(s.ctx, target, targetType)
	if err != nil {
		return err
	}
	if mustMatch && len(minions) == 0 {
		return fmt.Errorf("no minion matches the %s %q", targetType, target)
	}
	slices.SortFunc(minions, func(a, b client.Minion) int { return natural.Compare(a.Name, b.Name) })
	t := table{{"NAME", "STATUS", "SINCE", "CLUSTER", "ZONE", "LABELS"}}
	for _, m := range minions {
		since := "-"
		if m.SeenAt != nil && m.Status != "master_down" {
			since = localTime(*m.SeenAt)
		}
		var labels []string
		for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
			labels = append(labels, key+"="+m.Labels[key])
		}
		t.add(m.Name, m.Status, since, m.Cluster, cmp.Or(m.Zone, "-"), strings.Join(labels, ", "))
	}
	return s.print(minions, t)
}

func (s *session) labelMinion() error {
	labels, err := pairs(s.args[1:])
	if err != nil {
		return err
	}
	if err := s.api.LabelMinion(s.ctx, s.args[0], labels); err != nil {
		return err
	}
	return s.listMinions(s.args[0], "list", true)
}

func pillarCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pillar", Short: "Keep data that goes only to the minions that it is for"}
	cmd.Example = "  ferry pillar set 'zone@zone1' mirror http://mirror1"
	cmd.AddCommand(
		command("list", "List the entries; where two give a minion the same key, the later wins", (*session).listPillar),
		command("set TARGET KEY VALUE", "Give a value to the minions of a compound target; - reads it from standard input", (*session).setPillar),
		command("unset TARGET KEY", "Remove an entry", func(s *session) error { return s.api.UnsetPillar(s.ctx, s.args[0], s.args[1]) }))
	return cmd
}

func (s *session) listPillar() error {
	entries, err := s.api.Pillar(s.ctx)
	if err != nil {
		return err
	}
	t := table{{"TARGET", "KEY", "VALUE"}}
	for _, e := range entries {
		t.add(e.Target, e.Key, shorten(e.Value, 60))
	}
	return s.print(entries, t)
}

func (s *session) setPillar() error {
	entry := client.PillarEntry{Target: s.args[0], Key: s.args[1], Value: s.args[2]}
	if entry.Value == "-" {
		value, err := io.ReadAll(io.LimitReader(s.in, maxUpload))
		if err != nil {
			return err
		}
		entry.Value = strings.TrimSuffix(string(value), "\n")
	}
	if !utf8.ValidString(entry.Value) {
		return errors.New("a pillar value must be UTF-8 text; encode other bytes, as with base64")
	}
	if err := s.api.SetPillar(s.ctx, entry); err != nil {
		return err
	}
	minions, err := s.api.Minions(s.ctx, entry.Target, "compound")
	names := make([]string, len(minions))
	for i, m := range minions {
		names[i] = m.Name
	}
	if err == nil {
		s.note("%s is for %s.", entry.Key, cmp.Or(natural.Fold(names), "no minion at present"))
	}
	return err
}
