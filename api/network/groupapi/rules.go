package groupapi

import (
	"encoding/json"
	"net/netip"
	"strconv"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/secgroups"
	"github.com/ferry/ferry/db/networkdb"
)

type ruleView struct {
	neutron.Standard
	GroupID              string              `json:"security_group_id"`
	Direction            networkdb.Direction `json:"direction"`
	EtherType            string              `json:"ethertype"`
	Protocol             *string             `json:"protocol"`
	PortMin              *int                `json:"port_range_min"`
	PortMax              *int                `json:"port_range_max"`
	RemotePrefix         *netip.Prefix       `json:"remote_ip_prefix"`
	NormalizedPrefix     *netip.Prefix       `json:"normalized_cidr"`
	RemoteGroupID        *string             `json:"remote_group_id"`
	RemoteAddressGroupID *string             `json:"remote_address_group_id"`
}

type newRule struct {
	neutron.New
	GroupID              string          `json:"security_group_id" is:"required,min=1"`
	Direction            string          `json:"direction" is:"required"`
	EtherType            *string         `json:"ethertype"`
	Protocol             *rest.Text      `json:"protocol"`
	PortMin              *rest.Int       `json:"port_range_min"`
	PortMax              *rest.Int       `json:"port_range_max"`
	RemotePrefix         *string         `json:"remote_ip_prefix"`
	RemoteGroupID        *string         `json:"remote_group_id"`
	RemoteAddressGroupID json.RawMessage `json:"remote_address_group_id" lacks:"address groups"`
}

func (a api) rules() *neutron.Resource[networkdb.SecurityGroupRule, ruleView] {
	return &neutron.Resource[networkdb.SecurityGroupRule, ruleView]{
		Name: "security_group_rule",
		Get:  secgroups.FindRule,
		Views: func(_ *rest.Request, _ *gorm.DB, rules []networkdb.SecurityGroupRule) ([]ruleView, error) {
			return rest.Map(rules, viewRule), nil
		},
		Columns: map[string]string{
			"security_group_id": "group_id", "direction": "direction", "remote_group_id": "remote_group_id",
			"remote_ip_prefix": "remote_prefix",
		},
		BeforeList: a.ensureDefault,
		Create:     neutron.Creating(a.createRule),
		Delete: func(_ *rest.Request, tx *gorm.DB, rule *networkdb.SecurityGroupRule) error {
			return secgroups.DeleteRule(tx, rule)
		},
	}
}

func viewRule(rule *networkdb.SecurityGroupRule) ruleView {
	return ruleView{
		Standard:         neutron.StandardOf(&rule.Resource),
		GroupID:          rule.GroupID,
		Direction:        rule.Direction,
		EtherType:        "IPv" + strconv.Itoa(rule.IPVersion),
		Protocol:         neutron.OrNull(rule.Protocol),
		PortMin:          rule.PortMin,
		PortMax:          rule.PortMax,
		RemotePrefix:     neutron.OrNull(rule.RemotePrefix),
		NormalizedPrefix: neutron.OrNull(rule.RemotePrefix.Masked()),
		RemoteGroupID:    neutron.OrNull(rule.RemoteGroupID),
	}
}

func number(given *rest.Int) *int {
	if given == nil {
		return nil
	}
	return new(int(*given))
}

func (a api) createRule(
	r *rest.Request, tx *gorm.DB, standard networkdb.Resource, body newRule,
) (networkdb.SecurityGroupRule, error) {
	if err := a.RequireOVN("security groups"); err != nil {
		return networkdb.SecurityGroupRule{}, err
	}
	return secgroups.AddRule(tx, r.Caller, standard, secgroups.RuleSpec{
		GroupID:       body.GroupID,
		Direction:     body.Direction,
		EtherType:     rest.OrEmpty(body.EtherType),
		Protocol:      rest.OrEmpty(body.Protocol),
		PortMin:       number(body.PortMin),
		PortMax:       number(body.PortMax),
		RemotePrefix:  rest.OrEmpty(body.RemotePrefix),
		RemoteGroupID: rest.OrEmpty(body.RemoteGroupID),
	})
}
