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

// multiServerCommand builds a command that takes servers either by name or through --filter.
func multiServerCommand(name, short string, run func(*session.Session) error) *cobra.Command {
	cmd := session.WaitingCommand(name+" [SERVER...]", short, run)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if (len(args) > 0) == cmd.Flags().Changed("filter") {
			return fmt.Errorf("usage: %s SERVER..., or %[1]s --filter KEY=VALUE", cmd.CommandPath())
		}
		return nil
	}
	addFilterFlags(cmd)
	cmd.Flags().BoolP("yes", "y", false, "with --filter, do not ask first")
	cmd.Flags().Int("parallel", 4, "work on this `COUNT` of servers at a time")
	return cmd
}

func addFilterFlags(cmd *cobra.Command) {
	cmd.Flags().StringArray("filter", nil,
		"take the servers that match every `KEY=VALUE`, where VALUE is a glob and KEY is one of "+
			"name, status, flavor, zone, tag, host and project; the last two look in every project")
	cmd.Flags().Bool("all-projects", false, "look in every project")
}

// filterKeys maps each key of --filter to the values of a server that its glob is matched against.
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

// filterServers lists the servers that match both apiFilter and the command's --filter flags.
func filterServers(s *session.Session, apiFilter client.ServerFilter) ([]client.Server, error) {
	given, _ := s.Flags.GetStringArray("filter")
	globs, err := session.ParseKeyValues(given)
	for key, glob := range globs {
		if filterKeys[key] == nil {
			err = fmt.Errorf("--filter has no key %.40q; it has %s",
				key, strings.Join(slices.Sorted(maps.Keys(filterKeys)), ", "))
		} else if _, globErr := path.Match(glob, ""); globErr != nil || glob == "" {
			err = fmt.Errorf("--filter %s=%.100q is not a glob", key, glob)
		}
	}
	if err != nil {
		return nil, err
	}
	allProjects, _ := s.Flags.GetBool("all-projects")
	own := s.API.CurrentProject()
	apiFilter.AllProjects = allProjects || apiFilter.Host != "" || globs["host"] != "" ||
		!slices.Contains([]string{"", own.ID, own.Name}, globs["project"])
	servers, err := s.API.Servers(s.Ctx, apiFilter)
	// In path.Match a star does not match a slash, but a server's name may contain one.
	hideSlashes := strings.NewReplacer("/", "\x00").Replace
	return slices.DeleteFunc(servers, func(server client.Server) bool {
		for key, glob := range globs {
			matches := func(value string) bool {
				matched, _ := path.Match(hideSlashes(glob), hideSlashes(value))
				return matched
			}
			if !slices.ContainsFunc(filterKeys[key](s, &server), matches) {
				return true
			}
		}
		return false
	}), err
}

// isBatch reports whether the command was given several servers or a filter, rather than one server.
func isBatch(s *session.Session) bool { return len(s.Args) != 1 }

// selectServers returns an outcome for each of the command's servers. An unknown name becomes a failed
// outcome, and does not stop the others. If confirm is set, the user must approve what a filter matched.
func selectServers(s *session.Session, confirm bool) (outcomes []outcome, err error) {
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
	servers, err := filterServers(s, client.ServerFilter{})
	if err != nil {
		return nil, err
	} else if len(servers) == 0 {
		return nil, errors.New("no server matches the filter")
	}
	slices.SortStableFunc(servers, func(a, b client.Server) int { return natural.Compare(a.Name, b.Name) })
	for _, server := range servers {
		outcomes = append(outcomes, outcomeOf(server))
	}
	yes, _ := s.Flags.GetBool("yes")
	if confirm && !yes {
		s.Note("%s", output.JoinTables(s.Notes, []output.Table{serverTable(s, servers)}))
		err = s.Confirm(fmt.Sprintf("Go ahead with %s?", english.Plural(len(servers), "server", "")))
	}
	return outcomes, err
}
