package client

import "context"

// SecurityGroup is a set of rules, which allow traffic to and from the ports in it.
type SecurityGroup struct {
	NetworkResource
	Rules []SecurityGroupRule `json:"security_group_rules,omitempty"`
}

// SecurityGroupRule allows one kind of traffic. It has no name.
type SecurityGroupRule struct {
	NetworkResource
	GroupID string `json:"security_group_id"`
	// Direction is ingress or egress, and EtherType is IPv4 or IPv6.
	Direction string `json:"direction"`
	EtherType string `json:"ethertype"`
	// Protocol is empty for all protocols. For ICMP, PortMin is the type and PortMax the code.
	Protocol string `json:"protocol,omitempty"`
	PortMin  *int   `json:"port_range_min,omitempty"`
	PortMax  *int   `json:"port_range_max,omitempty"`
	// With neither of these, the other end may be any address.
	RemotePrefix  string `json:"remote_ip_prefix,omitempty"`
	RemoteGroupID string `json:"remote_group_id,omitempty"`
}

// SecurityGroups gives access to the security groups.
func (c *Client) SecurityGroups() Collection[SecurityGroup] {
	return Collection[SecurityGroup]{c, "/v2.0/security-groups", "security_group", "security group", byName,
		func(g SecurityGroup) NetworkResource { return g.NetworkResource }}
}

// SecurityGroupRules gives access to the groups' rules.
func (c *Client) SecurityGroupRules() Collection[SecurityGroupRule] {
	return Collection[SecurityGroupRule]{c, "/v2.0/security-group-rules", "security_group_rule", "rule", nil,
		func(r SecurityGroupRule) NetworkResource { return r.NetworkResource }}
}

// AddToSecurityGroup puts all of a server's ports into a group of its project.
func (c *Client) AddToSecurityGroup(ctx context.Context, serverID, groupNameOrID string) error {
	_, err := c.act(ctx, serverID, "addSecurityGroup", map[string]string{"name": groupNameOrID})
	return err
}

// RemoveFromSecurityGroup is the reverse of AddToSecurityGroup.
func (c *Client) RemoveFromSecurityGroup(ctx context.Context, serverID, groupNameOrID string) error {
	_, err := c.act(ctx, serverID, "removeSecurityGroup", map[string]string{"name": groupNameOrID})
	return err
}
