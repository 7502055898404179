package operator

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

// maxUpload is past every limit of the API's, which then names the one that applies.
const maxUpload = 600 << 10

func scriptCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "script", Short: "Keep the catalogue of scripts that hosts can run"}
	cmd.Example = "  ferry script add patch ./patch.sh\n  ferry script show patch@2"
	cmd.AddCommand(
		command("add NAME FILE", "Add a script, or its next version; - reads standard input", (*session).addScript),
		command("list [NAME]", "List each script's latest version, or all versions of one", (*session).listScripts),
		command("show NAME[@VERSION]", "Print a script", (*session).showScript),
		command("delete NAME", "Delete all of a script's versions", func(s *session) error { return s.api.DeleteScript(s.ctx, s.args[0]) }))
	return cmd
}

func (s *session) addScript() error {
	source, err := s.open(s.args[1])
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	content, err := io.ReadAll(io.LimitReader(source, maxUpload))
	if err != nil {
		return err
	}
	script, err := s.api.AddScript(s.ctx, s.args[0], content)
	if err != nil {
		return err
	}
	return s.print(script, scriptTable(script))
}

func scriptTable(scripts ...client.Script) table {
	t := table{{"NAME", "VERSION", "SIZE", "ADDED", "BY", "SHA-256"}}
	for _, script := range scripts {
		t.add(script.Name, fmt.Sprint(script.Version), size(script.Size), localTime(script.CreatedAt), script.Author, script.SHA256)
	}
	return t
}

func (s *session) listScripts() error {
	scripts, err := s.api.Scripts(s.ctx)
	if err != nil {
		return err
	}
	if len(s.args) == 0 {
		slices.Reverse(scripts)
		scripts = slices.CompactFunc(scripts, func(a, b client.Script) bool { return a.Name == b.Name })
		slices.Reverse(scripts)
	} else if scripts = slices.DeleteFunc(scripts, func(script client.Script) bool { return script.Name != s.args[0] }); len(scripts) == 0 {
		return fmt.Errorf("the catalogue has no script %q", s.args[0])
	}
	return s.print(scripts, scriptTable(scripts...))
}

// showScript prints the content alone on standard output, so that it can be saved and edited.
func (s *session) showScript() error {
	script, err := s.api.Script(s.ctx, s.args[0])
	if err != nil {
		return err
	}
	if s.json {
		return s.print(struct {
			client.Script
			Text string `json:"content"`
		}{script, string(script.Content)})
	}
	s.note("%s", scriptTable(script))
	_, err = s.out.Write(script.Content)
	return err
}
