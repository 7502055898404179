package server

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

// forServers makes a command that takes servers by name, or those that a filter picks.
func forServers(name, short string, run func(*session.Session) error) *cobra.Command {
	cmd := session.WaitingCommand(name+" [SERVER...]", short, run)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if (len(args) > 0) == cmd.Flags().Changed("filter") {
			return fmt.Errorf("usage: %s SERVER..., or %[1]s --filter KEY=VALUE", cmd.CommandPath())
		}
		return nil
	}
	filterFlags(cmd)
	cmd.Flags().BoolP("yes", "y", false, "with --filter, do not ask first")
	cmd.Flags().Int("parallel", 4, "work on this `COUNT` of servers at a time")
	return cmd
}

func filterFlags(cmd *cobra.Command) {
	cmd.Flags().
		StringArray("filter", nil,
			"take the servers that match every `KEY=VALUE`, where VALUE is a glob and KEY is one of "+
				"name, status, flavor, zone, tag, host and project; the last two look in every project")
	cmd.Flags().Bool("all-projects", false, "look in every project")
}

// filterKeys give the values of a server that a key of --filter stands for.
var filterKeys = map[string]func(*session.Session, *client.Server) []string{
	"name": func(_ *session.Session, v *client.Server) []string { return []string{v.Name} },
	"status": func(_ *session.Session, v *client.Server) []string {
		return []string{v.Status, strings.ToLower(v.Status)}
	},
	"flavor": func(_ *session.Session, v *client.Server) []string { return []string{v.Flavor.Name} },
	"zone":   func(_ *session.Session, v *client.Server) []string { return []string{v.Zone} },
	"tag":    func(_ *session.Session, v *client.Server) []string { return v.Tags },
	"host":   func(_ *session.Session, v *client.Server) []string { return []string{v.Host} },
	"project": func(s *session.Session, v *client.Server) []string {
		return []string{v.ProjectID, s.ProjectName(v.ProjectID)}
	},
}

// filtered lists the servers that both narrow and the command's flags take.
func filtered(s *session.Session, narrow client.ServerFilter) ([]client.Server, error) {
	given, _ := s.Flags.GetStringArray("filter")
	globs, err := session.Pairs(given)
	for key, glob := range globs {
		if filterKeys[key] == nil {
			err = fmt.Errorf("--filter has no key %.40q; it has %s",
				key, strings.Join(slices.Sorted(maps.Keys(filterKeys)), ", "))
		} else if _, bad := path.Match(glob, ""); bad != nil || glob == "" {
			err = fmt.Errorf("--filter %s=%.100q is not a glob", key, glob)
		}
	}
	if err != nil {
		return nil, err
	}
	everywhere, _ := s.Flags.GetBool("all-projects")
	own := s.API.CurrentProject()
	narrow.AllProjects = everywhere || narrow.Host != "" || globs["host"] != "" ||
		!slices.Contains([]string{"", own.ID, own.Name}, globs["project"])
	servers, err := s.API.Servers(s.Ctx, narrow)
	// In a glob of paths a star stops at a slash, which a name may hold.
	flat := strings.NewReplacer("/", "\x00").Replace
	return slices.DeleteFunc(servers, func(server client.Server) bool {
		for key, glob := range globs {
			if !slices.ContainsFunc(filterKeys[key](s, &server), func(value string) bool {
				matched, _ := path.Match(flat(glob), flat(value))
				return matched
			}) {
				return true
			}
		}
		return false
	}), err
}

// several reports whether the command was given anything but one server.
func several(s *session.Session) bool { return len(s.Args) != 1 }

// selected finds the command's servers. A name that finds none becomes an outcome that has failed, and holds up no other.
func selected(s *session.Session, ask bool) (outcomes []outcome, err error) {
	for _, name := range s.Args {
		server, err := s.API.Server(s.Ctx, name)
		if err != nil {
			outcomes = append(outcomes, outcome{Name: name, Error: err.Error()})
		} else if !slices.ContainsFunc(outcomes, func(o outcome) bool { return o.ServerID == server.ID }) {
			outcomes = append(outcomes, outcomeOf(server))
		}
	}
	if len(s.Args) > 0 {
		return outcomes, nil
	}
	servers, err := filtered(s, client.ServerFilter{})
	if err != nil {
		return nil, err
	} else if len(servers) == 0 {
		return nil, errors.New("no server matches the filter")
	}
	slices.SortStableFunc(servers, func(a, b client.Server) int { return natural.Compare(a.Name, b.Name) })
	for _, server := range servers {
		outcomes = append(outcomes, outcomeOf(server))
	}
	if yes, _ := s.Flags.GetBool("yes"); ask && !yes {
		s.Note("%s", output.JoinTables(s.Notes, []output.Table{serverTable(s, servers)}))
		err = s.Confirm(fmt.Sprintf("Go ahead with %s?", english.Plural(len(servers), "server", "")))
	}
	return outcomes, err
}
