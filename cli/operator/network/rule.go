package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

const anyProtocol = "any"

type ruleFlags struct {
	protocol, ports, from, to, description string
	ipv6                                   bool
}

func ruleCommand() *cobra.Command {
	var f ruleFlags
	add := session.Command("add GROUP", "Allow some traffic to or from the servers of a group",
		func(s *session.Session) error { return addRule(s, f) })
	flags := add.Flags()
	flags.StringVar(&f.ports, "port", "", "the destination's port `NUMBER`, or a range such as 8000-8080 (default: all)")
	flags.StringVar(&f.protocol, "protocol", "", "tcp, udp, icmp, another name or number, or any (with --port: tcp)")
	flags.StringVar(&f.from, "from", "", "let it in from this `PEER`: an address, a range, or a group's members")
	flags.StringVar(&f.to, "to", "", "let it out to this `PEER`")
	flags.BoolVar(&f.ipv6, "ipv6", false, "mean the group's IPv6 addresses, and not its IPv4 ones")
	flags.StringVar(&f.description, "description", "", "a `TEXT` to keep with it")
	add.MarkFlagsOneRequired("from", "to")
	add.MarkFlagsMutuallyExclusive("from", "to")
	add.MarkFlagsOneRequired("port", "protocol")
	cmd := &cobra.Command{Use: "rule", Short: "Open and close ports in a security group"}
	cmd.Example = "  ferry network rule add web --port 443 --from 0.0.0.0/0\n" +
		"  ferry network rule add db --port 5432 --from web"
	cmd.AddCommand(add, deletion[client.SecurityGroupRule]{
		use: "delete ID...", short: "Delete rules, which `ferry network group show` lists", kind: "rule",
		collection: (*client.Client).SecurityGroupRules, id: func(r client.SecurityGroupRule) string { return r.ID },
	}.command())
	return cmd
}

func addRule(s *session.Session, f ruleFlags) error {
	group, groupErr := s.API.SecurityGroups().Find(s.Ctx, s.Args[0])
	rule := client.SecurityGroupRule{GroupID: group.ID}
	rule.ProjectID, rule.Description = group.ProjectID, f.description
	if err := errors.Join(groupErr, f.readService(s, &rule), f.readPeer(s, &rule)); err != nil {
		return err
	}
	rule, err := s.API.SecurityGroupRules().Create(s.Ctx, rule)
	if err != nil {
		return err
	}
	return s.Print(rule, ruleTable(s, rule))
}

func isICMP(protocol string) bool {
	return strings.Contains(strings.ToLower(protocol), "icmp") || protocol == "1" || protocol == "58"
}

func (f ruleFlags) readService(s *session.Session, rule *client.SecurityGroupRule) error {
	if f.protocol != anyProtocol {
		rule.Protocol = cmp.Or(f.protocol, "tcp")
	}
	if !s.Flags.Changed("port") {
		return nil
	} else if isICMP(f.protocol) || f.protocol == anyProtocol {
		return fmt.Errorf("--protocol %s has no ports", f.protocol)
	}
	first, last, isRange := strings.Cut(f.ports, "-")
	if !isRange {
		last = first
	}
	low, lowErr := strconv.Atoi(first)
	high, highErr := strconv.Atoi(last)
	if lowErr != nil || highErr != nil {
		return fmt.Errorf("--port is %.40q, but must be a number, or a range such as 8000-8080", f.ports)
	}
	rule.PortMin, rule.PortMax = &low, &high
	return nil
}

func (f ruleFlags) readPeer(s *session.Session, rule *client.SecurityGroupRule) error {
	flag, peer := "from", f.from
	rule.Direction, rule.EtherType = "ingress", map[bool]string{false: "IPv4", true: "IPv6"}[f.ipv6]
	if s.Flags.Changed("to") {
		flag, peer, rule.Direction = "to", f.to, "egress"
	}
	prefix, err := netip.ParsePrefix(peer)
	if address, addressErr := netip.ParseAddr(peer); addressErr == nil {
		prefix, err = address.Prefix(address.BitLen())
	}
	switch {
	case err == nil && f.ipv6 && prefix.Addr().Is4():
		return fmt.Errorf("--ipv6 does not go with --%s %s", flag, peer)
	case err == nil:
		rule.RemotePrefix, rule.EtherType = prefix.String(), fmt.Sprint("IPv", ipVersion(prefix.Addr()))
		return nil
	}
	group, err := s.API.SecurityGroups().Find(s.Ctx, peer)
	if err != nil {
		return fmt.Errorf("--%s is not an address or a range such as 0.0.0.0/0, so it must be a group: %w", flag, err)
	}
	rule.RemoteGroupID = group.ID
	return nil
}

func service(rule client.SecurityGroupRule) string {
	protocol := cmp.Or(rule.Protocol, anyProtocol)
	switch {
	case rule.PortMin == nil:
		return protocol
	case isICMP(protocol) && rule.PortMax != nil:
		return fmt.Sprintf("%s type %d code %d", protocol, *rule.PortMin, *rule.PortMax)
	case isICMP(protocol):
		return fmt.Sprintf("%s type %d", protocol, *rule.PortMin)
	case rule.PortMax == nil || *rule.PortMax == *rule.PortMin:
		return fmt.Sprintf("%s %d", protocol, *rule.PortMin)
	}
	return fmt.Sprintf("%s %d-%d", protocol, *rule.PortMin, *rule.PortMax)
}

func ruleTable(s *session.Session, rules ...client.SecurityGroupRule) output.Table {
	groups := groupNames(s)
	t := table(s, []string{"IP", "ALLOWS", "PEER", "DESCRIPTION"}, rules,
		func(r client.SecurityGroupRule) (client.NetworkResource, []string) {
			peer := cmp.Or(r.RemotePrefix, "anywhere")
			if r.RemoteGroupID != "" {
				peer = "group " + groups.of(r.RemoteGroupID)
			}
			way := map[string]string{"ingress": "from ", "egress": "to "}[r.Direction]
			return r.NetworkResource, []string{r.EtherType, service(r), way + peer, r.Description}
		})
	t[0][0] = "RULE"
	return t
}
