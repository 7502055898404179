package fleet

import (
	"cmp"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

func pillarCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pillar", Short: "Keep data that goes only to the minions that it is for"}
	cmd.Example = "  ferry pillar set 'zone@zone1' mirror http://mirror1"
	cmd.AddCommand(
		session.Command("list", "List the entries; where two give a minion the same key, the later wins", listPillar),
		session.Command("set TARGET KEY VALUE",
			"Give a value to the minions of a compound target; - reads it from standard input", setPillar),
		session.Command("unset TARGET KEY", "Remove an entry", func(s *session.Session) error {
			return s.API.UnsetPillar(s.Ctx, s.Args[0], s.Args[1])
		}))
	return cmd
}

func listPillar(s *session.Session) error {
	entries, err := s.API.Pillar(s.Ctx)
	if err != nil {
		return err
	}
	t := output.Table{{"TARGET", "KEY", "VALUE"}}
	for _, e := range entries {
		t.Add(e.Target, e.Key, output.Shorten(e.Value, 60))
	}
	return s.Print(entries, t)
}

func setPillar(s *session.Session) error {
	entry := client.PillarEntry{Target: s.Args[0], Key: s.Args[1], Value: s.Args[2]}
	if entry.Value == "-" {
		value, err := io.ReadAll(io.LimitReader(s.In, maxUpload))
		if err != nil {
			return err
		}
		entry.Value = strings.TrimSuffix(string(value), "\n")
	}
	if !utf8.ValidString(entry.Value) {
		return errors.New("a pillar value must be UTF-8 text; encode other bytes, as with base64")
	}
	if err := s.API.SetPillar(s.Ctx, entry); err != nil {
		return err
	}
	minions, err := s.API.Minions(s.Ctx, entry.Target, "compound")
	names := make([]string, len(minions))
	for i, m := range minions {
		names[i] = m.Name
	}
	if err == nil {
		s.Note("%s is for %s.", entry.Key, cmp.Or(natural.Abbreviate(names), "no minion at present"))
	}
	return err
}
