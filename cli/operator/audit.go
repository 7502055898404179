package operator

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/google/uuid"

	"github.com/ferry/ferry/client"
)

func auditCommand() *cobra.Command {
	var filter client.AuditFilter
	var project, server string
	cmd := command("audit", "Show who asked for what, oldest first", func(s *session) (err error) {
		if project != "" {
			filter.ProjectID, err = s.projectID(project)
		}
		// A server that is gone has only its id.
		if filter.Subject = cmp.Or(server, filter.Subject); server != "" && err == nil && uuid.Validate(server) != nil {
			var found client.Server
			found, err = s.api.Server(s.ctx, server)
			filter.Subject = found.ID
		}
		if err != nil {
			return err
		}
		return s.printAudit(filter)
	})
	cmd.Long = cmd.Short + ". With --format json it prints a line for each entry, with the request's body."
	cmd.Example = "  ferry audit --server db1\n  ferry audit --outcome refused --since 24h\n  ferry audit --last 0 --format json > audit.jsonl"
	flags := cmd.Flags()
	flags.StringVar(&filter.UserName, "user", "", "show only this `USER`'s")
	flags.StringVar(&project, "project", "", "show only this `PROJECT`'s")
	flags.StringVar(&server, "server", "", "show only those about this `SERVER`")
	flags.StringVar(&filter.Subject, "subject", "", "show only those about the thing with this `ID`")
	flags.StringVar(&filter.Outcome, "outcome", "", "show only those with this `OUTCOME`: done, refused, failed or unknown")
	flags.Var(pastFlag{&filter.Since}, "since", "start at this `TIME`: \"2027-01-31 05:00\", a date, or a duration ago such as 24h")
	flags.Var(pastFlag{&filter.Before}, "before", "end before this `TIME`")
	flags.IntVar(&filter.Last, "last", 100, "show only this `COUNT` of the newest; 0 is all")
	cmd.MarkFlagsMutuallyExclusive("server", "subject")
	return cmd
}

func (s *session) printAudit(filter client.AuditFilter) error {
	if s.json {
		return s.api.Audit(s.ctx, filter, func(e client.AuditEntry) error { return s.printLine(e) })
	}
	t := table{{"TIME", "USER", "PROJECT", "ACTION", "OUTCOME", "WHY"}}
	err := s.api.Audit(s.ctx, filter, func(e client.AuditEntry) error {
		action := e.Action
		if !strings.Contains(action, e.Subject) {
			action += " " + e.Subject
		}
		// Every action on a server has one path, and its body says which it is.
		if strings.HasSuffix(e.Action, "/action") {
			action += " " + shorten(e.Detail, 40)
		}
		t.add(localTime(e.Time), cmp.Or(e.UserName, e.UserID, "-"), s.projectName(e.ProjectID), action, e.Outcome, shorten(e.Reason, 100))
		return nil
	})
	if err != nil {
		return err
	}
	return s.print(nil, t)
}

// pastFlag reads a time that has passed, on this machine's clock.
type pastFlag struct{ at *time.Time }

func (pastFlag) String() string { return "" }

func (pastFlag) Type() string { return "TIME" }

func (f pastFlag) Set(text string) (err error) {
	now := time.Now()
	if ago, err := time.ParseDuration(text); err == nil {
		*f.at = now.Add(-ago.Abs())
		return nil
	}
	if *f.at, err = parseTime(text, now); err != nil {
		return errors.New(`write it as "2027-01-31 05:00", or a duration ago such as 24h`)
	}
	if len(text) <= len("15:04") { // a time of day is read as the next one
		*f.at = f.at.AddDate(0, 0, -1)
	}
	return nil
}
