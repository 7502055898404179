package wire

import (
	"encoding/json"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

// These requests go to a scheduler.
const (
	// SelectHosts ranks the hosts for a server. It fails with fault.NoHost, and the reasons, when none fits.
	SelectHosts Method[Placement, Ranking] = "select_hosts"
	// ExplainHosts is SelectHosts with an Explanation that covers every host. If no host fits, it does not
	// fail, but puts the refusal in the Explanation.
	ExplainHosts Method[Placement, Ranking] = "explain_hosts"
	// DumpCase returns the cloud's state and a request as an input file for `ferry scheduler simulate`.
	DumpCase Method[Placement, json.RawMessage] = "dump_case"
	// DescribeScheduler names the scheduler's filters and weighers, on which some demands depend.
	DescribeScheduler Method[None, demand.Scheduler] = "describe_scheduler"
)

// The API sends these requests to a conductor for a dry run of a placement.
const (
	PlanServer Method[NewServer, ServerPlan] = "plan_server"
	// DescribeServer and DescribeMove return the request that the scheduler would get.
	DescribeServer Method[NewServer, Placement]   = "describe_server"
	DescribeMove   Method[MoveRequest, Placement] = "describe_move"
)

// ServerPlan is where a new server would go.
type ServerPlan struct {
	Host        string      `json:"host"`
	Explanation Explanation `json:"explanation"`
}

// Placement describes a server in need of a host.
type Placement struct {
	ServerID   string      `json:"server_id,omitempty"`
	ProjectID  string      `json:"project_id,omitempty"`
	FlavorName string      `json:"flavor_name,omitempty"`
	Hints      cloud.Hints `json:"hints,omitzero"`
	// Base is the SHA-256 of the server's base image.
	Base string `json:"base,omitempty"`

	Needs           cloud.Resources   `json:"needs"`
	ExtraSpecs      map[string]string `json:"extra_specs,omitempty"`
	ImageProperties map[string]string `json:"image_properties,omitempty"`
	// PropertySet names stored properties, which the scheduler reads in place of ImageProperties.
	PropertySet string `json:"property_set,omitempty"`
	// Traits is what a host must offer to run the server, and Forbidden what it must not.
	Traits    []hosttrait.Trait `json:"traits,omitempty"`
	Forbidden []hosttrait.Trait `json:"forbidden_traits,omitempty"`
	// InUse lists the processor features that the guest cannot lose, since it moves while it runs.
	InUse []string `json:"features_in_use,omitempty"`
	// Zone is the only zone allowed, and Host the only host; "" allows any.
	Zone string `json:"zone,omitempty"`
	Host string `json:"host,omitempty"`
	// Source is where a moving server is now.
	Source *Source `json:"source,omitempty"`
	// Standby is where the server's standby is, if it has one.
	Standby *StandbyPlace `json:"standby,omitempty"`
	// ForStandby means that the host is wanted for a standby of the guest on Source.
	ForStandby bool `json:"for_standby,omitempty"`
	// Tried lists hosts that were given the server and refused it; RetryFilter rules them out.
	Tried []Refusal `json:"tried,omitempty"`
	// Denied lists hosts on which the ledger has refused the claim; they are always ruled out.
	Denied []Refusal `json:"denied,omitempty"`
	// Changed lists hosts on which the ledger found more load than the ranking said. The scheduler reads them
	// again.
	Changed []string `json:"changed,omitempty"`
}

// Require sets the traits that a host must have, and must not have, to run the machine.
func (p *Placement) Require(machine vm.Machine) {
	p.Traits = hosttrait.Set(slices.Concat(p.Traits, machine.Needs(), hosttrait.Placement.All(machine.Extras.Required)))
	p.Forbidden = hosttrait.Placement.All(machine.Extras.Forbidden)
}

// RequireLive adds to Require what a live migration needs. A running guest cannot do without a processor
// feature, so a host that an update has taken one from is ruled out.
func (p *Placement) RequireLive(machine vm.Machine) {
	p.Traits = hosttrait.Set(slices.Concat(p.Traits, TaskCapabilities(string(LiveMigrate))))
	p.InUse = machine.Hardware.CPUFeatures()
}

// Source is the host that a server moves from.
type Source struct {
	Host string `json:"host"`
	// Held is the server's present claim there.
	Held cloud.Resources `json:"held"`
	Stay SameHostPolicy  `json:"stay"`
}

// StandbyPlace is the host of a server's standby. Its claim there is the server's own room.
type StandbyPlace struct {
	Host string          `json:"host"`
	Held cloud.Resources `json:"held"`
	// Whole means that a move to that host sends little, so that it is preferred to all but the server's own.
	Whole bool `json:"whole,omitempty"`
}

// HeldOn is what the server claims on a host already.
func (p *Placement) HeldOn(host string) (held cloud.Resources) {
	if p.Source != nil && p.Source.Host == host {
		held = p.Source.Held
	}
	if p.Standby != nil && p.Standby.Host == host {
		held = held.Max(p.Standby.Held)
	}
	return held
}

// SameHostPolicy says whether a move may end on its source. The values are those of resize.same_host.
type SameHostPolicy string

// The choices of Stay.
const (
	StayNever  SameHostPolicy = "never"
	StayAllow  SameHostPolicy = "allow"
	StayPrefer SameHostPolicy = "prefer"
)

// Refusal is why one host did not take a server.
type Refusal struct {
	Host string `json:"host"`
	// Summary is for the owner, who sees only how many hosts had each summary. Reason is for administrators.
	Summary string `json:"summary"`
	Reason  string `json:"reason"`
}

// Ranking lists the hosts that fit, best first.
type Ranking struct {
	Hosts []Candidate `json:"hosts"`
	// Explanation is set only by ExplainHosts.
	Explanation Explanation `json:"explanation,omitzero"`
}

// Candidate is a host that fits, with the assumptions under which the ledger must check the claim.
type Candidate struct {
	Host string `json:"host"`
	// Zone is the one that the host's aggregates name; "" for the default zone.
	Zone   string       `json:"zone"`
	Ratios cloud.Ratios `json:"ratios"`
	// Load is the load that the scheduler saw. The host was filtered and ranked by it, so the claim is valid
	// only if the load has not grown.
	Load cloud.Load `json:"load"`
}

// NoValidHost starts the message of every fault.NoHost. Scripts written for Nova look for these words.
const NoValidHost = "No valid host was found."

// Explanation says how every host fared in one scheduling decision.
type Explanation struct {
	// Hosts holds those that passed, best first, and then those that did not.
	Hosts []Verdict `json:"hosts,omitempty"`
	// Tally counts the refused hosts by reason. The reasons name no host.
	Tally []Count `json:"tally,omitempty"`
	// Refusal is set if no host passed.
	Refusal *fault.Error `json:"refusal,omitempty"`
}

// Verdict is the scheduler's decision on one host.
type Verdict struct {
	Host string `json:"host"`
	// Filter is the filter that refused the host, and Reason says why. Both are "" if the host passed.
	Filter string `json:"filter,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Weight is the sum of Scores.
	Weight float64 `json:"weight,omitempty"`
	Scores []Score `json:"scores,omitempty"`
}

// Score is one weigher's part of a weight. Value is Raw after normalising and applying the multiplier.
type Score struct {
	Weigher string  `json:"weigher"`
	Raw     float64 `json:"raw"`
	Value   float64 `json:"value"`
}

// Count is how many hosts were refused for one reason.
type Count struct {
	Filter string `json:"filter"`
	Reason string `json:"reason"`
	Hosts  int    `json:"hosts"`
}

// PlanMoves asks a scheduler to place many servers together.
const PlanMoves Method[BatchPlacement, []Assignment] = "plan_moves"

// BatchPlacement asks for a plan that empties hosts one after another, or that fills one host.
type BatchPlacement struct {
	Servers []Placement `json:"servers"`
	// Empty lists the hosts to empty, in order. Each may take servers again afterwards, unless it is in
	// StayDisabled.
	Empty        []string `json:"empty,omitempty"`
	StayDisabled []string `json:"stay_shut,omitempty"`
	// Later lists further hosts that will be emptied, and so are used only if no other has room.
	Later []string `json:"later,omitempty"`
	// Fill is the host that every server goes to, disabled or not.
	Fill string `json:"fill,omitempty"`
}

// Assignment is one server's planned move. Refusal says why the server cannot move, if it cannot.
type Assignment struct {
	ServerID string `json:"server_id"`
	From     string `json:"from"`
	To       string `json:"to,omitempty"`
	Refusal  string `json:"refusal,omitempty"`
}
