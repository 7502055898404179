package network

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

const allProjectsFlag = "all-projects"

// listCommand gives run a filter for the caller's project, or with --all-projects for any.
func listCommand(use, short string, run func(*session.Session, client.NetworkFilter) error) *cobra.Command {
	cmd := session.Command(use, short, func(s *session.Session) error {
		if allProjects(s) {
			return run(s, client.NetworkFilter{})
		}
		return run(s, client.NetworkFilter{ProjectID: s.API.CurrentProject().ID})
	})
	cmd.Flags().Bool(allProjectsFlag, false, "list all that you may see; for an administrator, every project's")
	return cmd
}

func allProjects(s *session.Session) bool {
	all, _ := s.Flags.GetBool(allProjectsFlag)
	return all
}

// table has a row for each item: its id, its cells, and with --all-projects its project.
func table[T any](
	s *session.Session, header []string, items []T, row func(T) (client.NetworkResource, []string),
) output.Table {
	t := output.Table{append([]string{"ID"}, header...)}
	if allProjects(s) {
		t[0] = append(t[0], "PROJECT")
	}
	for _, item := range items {
		resource, cells := row(item)
		for i := range cells {
			cells[i] = cmp.Or(cells[i], "-")
		}
		if allProjects(s) {
			cells = append(cells, s.ProjectName(resource.ProjectID))
		}
		t.Add(append([]string{resource.ID}, cells...)...)
	}
	return t
}

// names maps ids to names.
type names map[string]string

// of falls back on the id, for a thing that has no name or that the caller may not see.
func (n names) of(id string) string { return cmp.Or(n[id], id) }

func (n names) join(ids []string) string { return joined(ids, n.of) }

// namesOf is for decoration, so that a failure leaves only ids.
func namesOf[T any](s *session.Session, all client.Collection[T], name func(T) (id, name string)) names {
	found := names{}
	if s.JSON {
		return found
	}
	items, _ := all.List(s.Ctx, client.NetworkFilter{})
	for _, item := range items {
		id, text := name(item)
		found[id] = text
	}
	return found
}

func networkNames(s *session.Session) names {
	return namesOf(s, s.API.Networks(), func(n client.Network) (string, string) { return n.ID, n.Name })
}

func groupNames(s *session.Session) names {
	return namesOf(s, s.API.SecurityGroups(), func(g client.SecurityGroup) (string, string) { return g.ID, g.Name })
}

func serverNames(s *session.Session) names {
	found := names{}
	if s.JSON {
		return found
	}
	servers, _ := s.API.Servers(s.Ctx, client.ServerFilter{AllProjects: allProjects(s)})
	for _, server := range servers {
		found[server.ID] = server.Name
	}
	return found
}

func joined[T any](items []T, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, ", ")
}

func addresses(ips []client.FixedIP) string {
	return joined(ips, func(ip client.FixedIP) string { return ip.Address })
}

func yesNo(flag bool) string { return map[bool]string{true: "yes", false: "no"}[flag] }
