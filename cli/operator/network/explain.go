package network

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func explainCommand() *cobra.Command {
	var q client.TrafficQuestion
	cmd := session.Command("explain SERVER", "Say whether a connection to a server gets in, and what decides",
		func(s *session.Session) error { return explain(s, q) })
	cmd.Long = cmd.Short + ".\n\nIt reads Ferry's records, and sends no packet. The exit status is 0 for either " +
		"answer; a script reads \"allowed\" in --format json."
	cmd.Example = "  ferry network explain web --from 198.51.100.7 --port 443\n" +
		"  ferry network explain db --from 10.0.1.5 --protocol icmp --to 10.0.2.9"
	session.RequiredFlag(cmd, &q.From, "from", "the sender's `ADDRESS`")
	flags := cmd.Flags()
	flags.IntVar(&q.Port, "port", 0, "the server's port `NUMBER`, for tcp, udp and sctp")
	flags.StringVar(&q.Protocol, "protocol", "tcp", "tcp, udp, sctp, icmp for a ping, or a number")
	flags.StringVar(&q.To, "to", "", "the server's fixed or floating `ADDRESS` (default: the one that fares best)")
	return cmd
}

func explain(s *session.Session, q client.TrafficQuestion) error {
	server, err := s.API.Server(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	answer, err := s.API.ExplainTraffic(s.Ctx, server.ID, q)
	if err != nil {
		return err
	}
	verdict, target := "Blocked", server.Name
	if answer.Allowed {
		verdict = "Allowed"
	}
	if answer.To != "" {
		target += " at " + answer.To
	}
	tables := []output.Table{{{fmt.Sprintf("%s: %s from %s to %s.", verdict, answer.Service, answer.From, target)}}}
	var checks output.Table
	var fixes []string
	for _, check := range answer.Checks {
		checks.Add(check.Stage, map[bool]string{true: "ok", false: "blocks"}[check.Passed], check.Detail)
		if check.Fix != "" {
			fixes = append(fixes, check.Fix)
		}
	}
	tables = append(tables, checks)
	if len(answer.NearestRules) > 0 {
		nearest := output.Table{{"NEAREST RULE", "GROUP", "ALLOWS", "BUT"}}
		for _, rule := range answer.NearestRules {
			nearest.Add(rule.ID, rule.GroupName, rule.Allows, rule.Lacks)
		}
		tables = append(tables, nearest)
	}
	if q.To == "" && len(answer.OtherAddresses) > 0 {
		tables = append(tables, output.Table{{"Other addresses, for --to: " + strings.Join(answer.OtherAddresses, ", ")}})
	}
	if err := s.Print(answer, tables...); err != nil || s.JSON || len(fixes) == 0 {
		return err
	}
	// A table would wrap the commands, and they could not be pasted.
	_, err = fmt.Fprint(s.Out, "\nTo let it in:\n", output.Indent("  ", strings.Join(fixes, "\n")))
	return err
}
