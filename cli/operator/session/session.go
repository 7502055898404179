// Package session gives each operator command its logged-in client, its arguments and its output streams. Not
// for import by other programs.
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
	// Out receives the result and Notes receives the progress, so that the result can be piped.
	Out, Notes io.Writer
	JSON       bool
	NoWait     bool
	// projects caches the projects' names by id. The first call of ProjectName fills it.
	projects map[string]string
}

// Command builds a command that logs in and calls run. The number of arguments that it accepts comes from
// use, in which the last may be [OPTIONAL], or REPEATED... with three dots.
func Command(use, short string, run func(*Session) error) *cobra.Command {
	maxArgs := len(strings.Fields(use)) - 1
	minArgs := maxArgs - strings.Count(use, " [")
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) >= minArgs && (len(args) <= maxArgs || strings.Contains(use, "...")) {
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

// WaitingCommand is like Command, for a command that starts work and follows it. It adds --no-wait.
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

// ProjectName returns a project's name, or its id if the name is unknown, as for a deleted project.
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

// ProjectID resolves a project's name or id. A UUID that the user cannot look up is returned as it is, and
// the API decides whether it is valid.
func (s *Session) ProjectID(nameOrID string) (string, error) {
	project, err := s.API.Project(s.Ctx, nameOrID)
	if err != nil && uuid.Validate(nameOrID) == nil {
		return nameOrID, nil
	}
	return project.ID, err
}

// Open opens a file, or standard input if path is "-".
func (s *Session) Open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(s.In), nil
	}
	return os.Open(path)
}

// Confirm asks the user a question, and fails unless the answer is yes. Without a terminal it fails at once.
func (s *Session) Confirm(question string) error {
	if !s.CanAsk() {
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

// CanAsk reports whether a person is there to answer.
func (*Session) CanAsk() bool { return term.IsTerminal(int(os.Stdin.Fd())) }
