package client

import (
	"context"
	"strconv"
)

// TrafficQuestion asks about a connection to a server.
type TrafficQuestion struct {
	// From is the sender's address. To is one of the server's, or "" for the one that fares best.
	From, To string
	// Protocol is tcp, udp, sctp, icmp or a number. The default is tcp, and icmp means a ping.
	Protocol string
	Port     int
}

// TrafficAnswer says whether a connection gets in, and what decides.
type TrafficAnswer struct {
	Allowed bool `json:"allowed"`
	// Service is what was asked for, such as "tcp port 22".
	Service string `json:"service"`
	From    string `json:"from"`
	// Source is the sender's address as the server's firewall sees it, after any translation.
	Source string `json:"source"`
	// To is the server's address that the answer is for. It is empty if the server has none of the sender's family.
	To             string         `json:"to,omitempty"`
	PortID         string         `json:"port_id,omitempty"`
	OtherAddresses []string       `json:"other_addresses,omitempty"`
	Checks         []TrafficCheck `json:"checks"`
	// Rule is the one that allows the connection. If none does, NearestRules are those that fail in one way only.
	Rule         *TrafficRule  `json:"rule,omitempty"`
	NearestRules []TrafficRule `json:"nearest_rules,omitempty"`
}

// TrafficCheck is one thing that could stop a connection.
type TrafficCheck struct {
	// Stage is server, port, path, sender or firewall.
	Stage  string `json:"stage"`
	Passed bool   `json:"passed"`
	Detail string `json:"detail"`
	// Fix is a command that would let the connection pass this stage.
	Fix string `json:"fix,omitempty"`
}

// TrafficRule is a security group's rule in words.
type TrafficRule struct {
	ID        string `json:"id"`
	GroupID   string `json:"group_id"`
	GroupName string `json:"group_name"`
	Allows    string `json:"allows"`
	// Lacks says why the rule does not cover the connection.
	Lacks string `json:"lacks,omitempty"`
}

// ExplainTraffic says whether a connection to a server gets in. No packet is sent.
func (c *Client) ExplainTraffic(ctx context.Context, serverID string, q TrafficQuestion) (TrafficAnswer, error) {
	return get[TrafficAnswer](ctx, c, ferryService, pathOf("servers", serverID, "traffic"), "traffic",
		queryOf("from", q.From, "to", q.To, "protocol", q.Protocol, "port", strconv.Itoa(q.Port)))
}
