package networkapi

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/secgroups"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// anyICMP is Nova's number for any ICMP type or code.
const anyICMP = -1

type ruleView struct {
	ID       string     `json:"id"`
	GroupID  string     `json:"parent_group_id"`
	Protocol *string    `json:"ip_protocol"`
	From     *int       `json:"from_port"`
	To       *int       `json:"to_port"`
	Remote   remoteView `json:"group"`
	Range    struct {
		CIDR netip.Prefix `json:"cidr,omitzero"`
	} `json:"ip_range"`
}

type remoteView struct {
	Name      string `json:"name,omitempty"`
	ProjectID string `json:"tenant_id,omitempty"`
}

// remotes are the groups that some rules name, by their ids.
type remotes map[string]remoteView

// remotesOf shows only the id of a group that the caller may not see.
func remotesOf(read *gorm.DB, caller cloud.Caller, rules ...networkdb.SecurityGroupRule) (remotes, error) {
	found := remotes{}
	for i := range rules {
		found[rules[i].RemoteGroupID] = remoteView{Name: rules[i].RemoteGroupID}
	}
	const perQuery = 1000
	for ids := range slices.Chunk(slices.Collect(maps.Keys(found)), perQuery) {
		groups, err := db.All[networkdb.SecurityGroup](read.Where("id IN ?", ids))
		if err != nil {
			return nil, err
		}
		for _, group := range groups {
			if group.OwnedBy(caller) {
				found[group.ID] = remoteView{group.Name, group.ProjectID}
			}
		}
	}
	return found, nil
}

func (known remotes) viewRule(rule *networkdb.SecurityGroupRule) ruleView {
	view := ruleView{ID: rule.ID, GroupID: rule.GroupID, Remote: known[rule.RemoteGroupID]}
	if rule.ProtocolNumber != nil {
		from, to := anyICMP, anyICMP
		if secgroups.HasPorts(rule) {
			from, to = 1, math.MaxUint16
		}
		view.Protocol, view.From, view.To = &rule.Protocol, cmp.Or(rule.PortMin, &from), cmp.Or(rule.PortMax, &to)
	}
	if rule.RemoteGroupID == "" {
		anywhere := netip.IPv4Unspecified()
		if rule.IPVersion == 6 {
			anywhere = netip.IPv6Unspecified()
		}
		view.Range.CIDR = cmp.Or(rule.RemotePrefix, netip.PrefixFrom(anywhere, 0))
	}
	return view
}

type newRule struct {
	GroupID       rest.Text  `json:"parent_group_id" is:"required"`
	Protocol      *rest.Text `json:"ip_protocol"`
	From          *rest.Int  `json:"from_port"`
	To            *rest.Int  `json:"to_port"`
	CIDR          *string    `json:"cidr"`
	RemoteGroupID *string    `json:"group_id"`
}

// spec lets only a rule with a remote group leave out the protocol and the ports, as Nova does. So an empty body cannot
// open everything to everybody.
func (n *newRule) spec() (secgroups.RuleSpec, error) {
	spec := secgroups.RuleSpec{
		GroupID: string(n.GroupID), Direction: string(networkdb.Ingress), Protocol: rest.OrEmpty(n.Protocol),
		RemotePrefix: rest.OrEmpty(n.CIDR), RemoteGroupID: rest.OrEmpty(n.RemoteGroupID),
	}
	if spec.RemoteGroupID == "" && (spec.Protocol == "" || n.From == nil || n.To == nil) {
		return spec, fault.New(fault.Invalid, "A rule needs ip_protocol, from_port and to_port, unless it has a group_id.")
	}
	if strings.Contains(spec.RemotePrefix, ":") {
		spec.EtherType = "IPv6"
	}
	// Old clients send the range of all addresses along with a group.
	if spec.RemoteGroupID != "" && spec.RemotePrefix == "0.0.0.0/0" {
		spec.RemotePrefix = ""
	}
	// A port of -1 is left in to be refused, as Nova does. Leaving it out would open every port.
	hasPorts := secgroups.NamesPorts(spec.Protocol)
	if n.From != nil && (hasPorts || *n.From != anyICMP) {
		spec.PortMin = new(int(*n.From))
	}
	if n.To != nil && (hasPorts || *n.To != anyICMP) {
		spec.PortMax = new(int(*n.To))
	}
	return spec, checkID("security group", spec.GroupID)
}

func (a api) createRule(r *nova.Request) (reply rest.Reply, err error) {
	body, bodyErr := rest.Decode[struct {
		Rule newRule `json:"security_group_rule" is:"required"`
	}](r.Request)
	spec, err := body.Rule.spec()
	if err := cmp.Or(bodyErr, err); err != nil {
		return reply, err
	}
	var rule networkdb.SecurityGroupRule
	err = a.change(r, func(tx *gorm.DB) (err error) {
		rule, err = secgroups.AddRule(tx, r.Caller, networkdb.NewResource(r.Caller.ProjectID), spec)
		return err
	})
	if err != nil {
		return reply, err
	}
	r.SetAuditSubject(rule.ID)
	known, err := remotesOf(a.DB.Read(r.Context()), r.Caller, rule)
	return rest.OK("security_group_rule", known.viewRule(&rule)), err
}

func (a api) deleteRule(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusAccepted), a.change(r, func(tx *gorm.DB) error {
		rule, err := secgroups.FindRule(tx, r.Caller, r.Var("id"))
		if err := cmp.Or(checkID("rule", r.Var("id")), err); err != nil {
			return err
		}
		return secgroups.DeleteRule(tx, &rule)
	})
}
