package project

import (
	"cmp"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func auditCommand() *cobra.Command {
	var filter client.AuditFilter
	var project, server string
	cmd := session.Command("audit", "Show who asked for what, oldest first", func(s *session.Session) (err error) {
		if project != "" {
			filter.ProjectID, err = s.ProjectID(project)
		}
		// A deleted server cannot be looked up, so a UUID is used as it is.
		filter.Subject = cmp.Or(server, filter.Subject)
		if server != "" && err == nil && uuid.Validate(server) != nil {
			var found client.Server
			found, err = s.API.Server(s.Ctx, server)
			filter.Subject = found.ID
		}
		if err != nil {
			return err
		}
		return printAudit(s, filter)
	})
	cmd.Long = cmd.Short + ". With --format json it prints a line for each entry, with the request's body."
	cmd.Example = "  ferry audit --server db1\n  ferry audit --outcome refused --since 24h\n  ferry audit --last 0 --format json > audit.jsonl"
	flags := cmd.Flags()
	flags.StringVar(&filter.UserName, "user", "", "show only this `USER`'s")
	flags.StringVar(&project, "project", "", "show only this `PROJECT`'s")
	flags.StringVar(&server, "server", "", "show only those about this `SERVER`")
	flags.StringVar(&filter.Subject, "subject", "", "show only those about the thing with this `ID`")
	flags.StringVar(&filter.Outcome, "outcome", "",
		"show only those with this `OUTCOME`: done, refused, failed or unknown")
	flags.Var(session.PastTimeFlag{At: &filter.Since}, "since",
		"start at this `TIME`: \"2027-01-31 05:00\", a date, or a duration ago such as 24h")
	flags.Var(session.PastTimeFlag{At: &filter.Before}, "before", "end before this `TIME`")
	flags.IntVar(&filter.Last, "last", 100, "show only this `COUNT` of the newest; 0 is all")
	cmd.MarkFlagsMutuallyExclusive("server", "subject")
	return cmd
}

func printAudit(s *session.Session, filter client.AuditFilter) error {
	if s.JSON {
		return s.API.Audit(s.Ctx, filter, func(e client.AuditEntry) error { return s.PrintLine(e) })
	}
	t := output.Table{{"TIME", "USER", "PROJECT", "ACTION", "OUTCOME", "WHY"}}
	err := s.API.Audit(s.Ctx, filter, func(e client.AuditEntry) error {
		action := e.Action
		if !strings.Contains(action, e.Subject) {
			action += " " + e.Subject
		}
		// All server actions share one URL path, so only the body tells them apart.
		if strings.HasSuffix(e.Action, "/action") {
			action += " " + output.Shorten(e.Detail, 40)
		}
		t.Add(output.LocalTime(e.Time), cmp.Or(e.UserName, e.UserID, "-"),
			s.ProjectName(e.ProjectID), action, e.Outcome, output.Shorten(e.Reason, 100))
		return nil
	})
	if err != nil {
		return err
	}
	return s.Print(nil, t)
}
