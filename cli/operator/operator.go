// Package operator holds the commands that work on a cloud through its API. Not for import by other programs.
package operator

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/google/uuid"

	"github.com/ferry/ferry/client"
)

// Commands returns `ferry server`, `ferry move` and their kin.
func Commands() []*cobra.Command {
	commands := append(fleetCommands(), serverCommand(), moveCommand(), hostCommand(), operationCommand(), doctorCommand(),
		imageCommand(), quotaCommand(), credentialCommand(), auditCommand())
	for _, cmd := range commands {
		cmd.PersistentFlags().String("os-cloud", "", "the `CLOUD` of clouds.yaml to use, in place of the OS_* variables")
		cmd.PersistentFlags().StringP("format", "f", "table", "table or json")
		addCompletion(cmd)
	}
	return commands
}

// session is one run of a command.
type session struct {
	ctx   context.Context
	api   *client.Client
	args  []string
	flags *pflag.FlagSet
	in    io.Reader
	// out gets the result, and notes the progress, so that a result can be piped.
	out, notes io.Writer
	json       bool
	noWait     bool
	// wanted is the state, besides done, that a host operation was asked to end in.
	wanted string
	// projects has their names by id, once one has been asked for.
	projects map[string]string
}

// command makes a command that logs in and calls run. use names its arguments, and so counts them.
// The last may be [OPTIONAL], or REPEATED with three dots.
func command(use, short string, run func(*session) error) *cobra.Command {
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
			s := &session{
				ctx: cmd.Context(), api: api, args: args, flags: cmd.Flags(),
				in: cmd.InOrStdin(), out: cmd.OutOrStdout(), notes: cmd.ErrOrStderr(), json: format == "json",
			}
			s.noWait, _ = cmd.Flags().GetBool("no-wait")
			return run(s)
		},
	}
}

// waiting is command for one that starts work and follows it.
func waiting(use, short string, run func(*session) error) *cobra.Command {
	cmd := command(use, short, run)
	cmd.Flags().Bool("no-wait", false, "return once the request is accepted")
	return cmd
}

func (s *session) note(format string, args ...any) {
	_, _ = fmt.Fprintln(s.notes, printableLines(fmt.Sprintf(format, args...)))
}

// print writes value as JSON, or else the tables, with a blank line between them.
func (s *session) print(value any, tables ...table) error {
	if s.json {
		return writeJSON(s.out, value, "  ")
	}
	_, err := io.WriteString(s.out, joinTables(s.out, tables))
	return err
}

// projectName falls back on the id, as for a project that has been deleted.
func (s *session) projectName(id string) string {
	if s.projects == nil {
		own := s.api.CurrentProject()
		s.projects = map[string]string{own.ID: own.Name}
		all, _ := s.api.Projects(s.ctx)
		for _, project := range all {
			s.projects[project.ID] = project.Name
		}
	}
	return cmp.Or(s.projects[id], id, "-")
}

// projectID takes an id that the user cannot look up as it is, and leaves the API to judge it.
func (s *session) projectID(nameOrID string) (string, error) {
	project, err := s.api.Project(s.ctx, nameOrID)
	if err != nil && uuid.Validate(nameOrID) == nil {
		return nameOrID, nil
	}
	return project.ID, err
}

// open takes - for standard input.
func (s *session) open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(s.in), nil
	}
	return os.Open(path)
}

// pairs reads arguments of the form KEY=VALUE.
func pairs(given []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range given {
		key, value, paired := strings.Cut(pair, "=")
		if !paired {
			return nil, fmt.Errorf("%.100q is not of the form KEY=VALUE", pair)
		} else if earlier, twice := values[key]; twice && earlier != value {
			return nil, fmt.Errorf("%.100q is given twice", key)
		}
		values[key] = value
	}
	return values, nil
}

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func seconds(s float64) string { return fmt.Sprintf("%.2f s", s) }
