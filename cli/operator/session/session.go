// Package session is what every operator's command starts from: the login, the arguments, and where to print.
// Not for import by other programs.
package session

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/client"
)

// Session is one run of a command.
type Session struct {
	Ctx   context.Context
	API   *client.Client
	Args  []string
	Flags *pflag.FlagSet
	In    io.Reader
	// Out gets the result, and Notes the progress, so that a result can be piped.
	Out, Notes io.Writer
	JSON       bool
	NoWait     bool
	// projects has their names by id, once one has been asked for.
	projects map[string]string
}

// Command makes a command that logs in and calls run. use names its arguments, and so counts them.
// The last may be [OPTIONAL], or REPEATED with three dots.
func Command(use, short string, run func(*Session) error) *cobra.Command {
	most := len(strings.Fields(use)) - 1
	least := most - strings.Count(use, " [")
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) >= least && (len(args) <= most || strings.Contains(use, "...")) {
				return nil
			}
			return fmt.Errorf("usage: %s", cmd.UseLine())
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			format, _ := cmd.Flags().GetString("format")
			if format != "table" && format != "json" {
				return fmt.Errorf("--format is %q, but must be table or json", format)
			}
			api, err := connect(cmd)
			if err != nil {
				return err
			}
			s := &Session{
				Ctx: cmd.Context(), API: api, Args: args, Flags: cmd.Flags(),
				In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), Notes: cmd.ErrOrStderr(), JSON: format == "json",
			}
			s.NoWait, _ = cmd.Flags().GetBool("no-wait")
			return run(s)
		},
	}
}

// WaitingCommand is command for one that starts work and follows it.
func WaitingCommand(use, short string, run func(*Session) error) *cobra.Command {
	cmd := Command(use, short, run)
	cmd.Flags().Bool("no-wait", false, "return once the request is accepted")
	return cmd
}

// Note writes a line that is not part of the result.
func (s *Session) Note(format string, args ...any) {
	_, _ = fmt.Fprintln(s.Notes, output.PrintableLines(fmt.Sprintf(format, args...)))
}

// Print writes value as JSON, or else the tables, with a blank line between them.
func (s *Session) Print(value any, tables ...output.Table) error {
	if s.JSON {
		return output.WriteJSON(s.Out, value, "  ")
	}
	_, err := io.WriteString(s.Out, output.JoinTables(s.Out, tables))
	return err
}

// ProjectName falls back on the id, as for a project that has been deleted.
func (s *Session) ProjectName(id string) string {
	if s.projects == nil {
		own := s.API.CurrentProject()
		s.projects = map[string]string{own.ID: own.Name}
		all, _ := s.API.Projects(s.Ctx)
		for _, project := range all {
			s.projects[project.ID] = project.Name
		}
	}
	return cmp.Or(s.projects[id], id, "-")
}

// ProjectID takes an id that the user cannot look up as it is, and leaves the API to judge it.
func (s *Session) ProjectID(nameOrID string) (string, error) {
	project, err := s.API.Project(s.Ctx, nameOrID)
	if err != nil && uuid.Validate(nameOrID) == nil {
		return nameOrID, nil
	}
	return project.ID, err
}

// Open takes - for standard input.
func (s *Session) Open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(s.In), nil
	}
	return os.Open(path)
}

// Confirm asks, unless there is no terminal to ask on.
func (s *Session) Confirm(question string) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return errors.New("nothing was changed: give --yes to go ahead")
	}
	_, _ = fmt.Fprint(s.Notes, question, " [y/N] ")
	answered := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-s.Ctx.Done():
	}
	return errors.New("nothing was changed")
}

// PrintLine writes one item of a stream on one line.
func (s *Session) PrintLine(item any, cells ...string) error {
	if s.JSON {
		return output.WriteJSON(s.Out, item, "")
	}
	_, err := io.WriteString(s.Out,
		output.Table{slices.DeleteFunc(cells, func(cell string) bool { return cell == "" })}.String())
	return err
}
