package fleet

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// maxUpload is larger than any of the API's size limits, so the API refuses an input that is cut off here,
// and names the limit that applies.
const maxUpload = 600 << 10

func scriptCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "script", Short: "Keep the catalogue of scripts that hosts can run"}
	cmd.Example = "  ferry script add patch ./patch.sh\n  ferry script show patch@2"
	cmd.AddCommand(
		session.Command("add NAME FILE", "Add a script, or its next version; - reads standard input", addScript),
		session.Command("list [NAME]", "List each script's latest version, or all versions of one", listScripts),
		session.Command("show NAME[@VERSION]", "Print a script", showScript),
		session.Command("delete NAME", "Delete all of a script's versions", func(s *session.Session) error {
			return s.API.DeleteScript(s.Ctx, s.Args[0])
		}))
	return cmd
}

func addScript(s *session.Session) error {
	source, err := s.Open(s.Args[1])
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	content, err := io.ReadAll(io.LimitReader(source, maxUpload))
	if err != nil {
		return err
	}
	script, err := s.API.AddScript(s.Ctx, s.Args[0], content)
	if err != nil {
		return err
	}
	return s.Print(script, scriptTable(script))
}

func scriptTable(scripts ...client.Script) output.Table {
	t := output.Table{{"NAME", "VERSION", "SIZE", "ADDED", "BY", "SHA-256"}}
	for _, script := range scripts {
		t.Add(script.Name, fmt.Sprint(script.Version), output.Size(script.Size),
			output.LocalTime(script.CreatedAt), script.Author, script.SHA256)
	}
	return t
}

func listScripts(s *session.Session) error {
	scripts, err := s.API.Scripts(s.Ctx)
	if err != nil {
		return err
	}
	if len(s.Args) == 0 {
		slices.Reverse(scripts)
		scripts = slices.CompactFunc(scripts, func(a, b client.Script) bool { return a.Name == b.Name })
		slices.Reverse(scripts)
	} else {
		scripts = slices.DeleteFunc(scripts, func(script client.Script) bool { return script.Name != s.Args[0] })
		if len(scripts) == 0 {
			return fmt.Errorf("the catalogue has no script %q", s.Args[0])
		}
	}
	return s.Print(scripts, scriptTable(scripts...))
}

// showScript prints the content alone on standard output, so that it can be saved and edited.
func showScript(s *session.Session) error {
	script, err := s.API.Script(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	if s.JSON {
		return s.Print(struct {
			client.Script
			Text string `json:"content"`
		}{script, string(script.Content)})
	}
	s.Note("%s", scriptTable(script))
	_, err = s.Out.Write(script.Content)
	return err
}
