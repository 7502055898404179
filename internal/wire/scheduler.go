package wire

import (
	"encoding/json"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

// What is asked of a scheduler.
const (
	// SelectHosts ranks the hosts for a server. It fails with fault.NoHost, and the reasons, when none fits.
	SelectHosts Method[Placement, Ranking] = "select_hosts"
	// ExplainHosts is SelectHosts with an account of every host, which holds the refusal if there is one.
	ExplainHosts Method[Placement, Ranking] = "explain_hosts"
	// DumpCase writes the cloud and a request as a case for `ferry scheduler simulate`.
	DumpCase Method[Placement, json.RawMessage] = "dump_case"
	// DescribeScheduler names its filters and weighers, on which some demands depend.
	DescribeScheduler Method[None, demand.Scheduler] = "describe_scheduler"
)

// What the API asks of a conductor, to learn of a placement without making it.
const (
	PlanServer Method[NewServer, ServerPlan] = "plan_server"
	// DescribeServer and DescribeMove give what the scheduler would be asked.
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
	// Zone is the only zone allowed, and Host the only host; "" allows any.
	Zone string `json:"zone,omitempty"`
	Host string `json:"host,omitempty"`
	// Source is where a moving server is now.
	Source *Source `json:"source,omitempty"`
	// Tried lists hosts that were given the server and refused it; RetryFilter rules them out.
	Tried []Refusal `json:"tried,omitempty"`
	// Denied lists hosts on which the ledger has refused the claim; they are always ruled out.
	Denied []Refusal `json:"denied,omitempty"`
	// Changed lists hosts that the ledger found fuller than a ranking said. The scheduler reads them again.
	Changed []string `json:"changed,omitempty"`
}

// Require asks for a host that can run the machine, and has the traits that it asks for.
func (p *Placement) Require(machine vm.Machine) {
	p.Traits = hosttrait.Set(append(machine.Needs(), hosttrait.Placement.All(machine.Extras.Required)...))
	p.Forbidden = hosttrait.Placement.All(machine.Extras.Forbidden)
}

// Source is the host that a server moves from.
type Source struct {
	Host string `json:"host"`
	// Held is the server's present claim there.
	Held cloud.Resources `json:"held"`
	Stay Stay            `json:"stay"`
}

// Stay says whether a move may end on its source. The values are those of resize.same_host.
type Stay string

// The choices of Stay.
const (
	StayNever  Stay = "never"
	StayAllow  Stay = "allow"
	StayPrefer Stay = "prefer"
)

// Refusal is why one host did not take a server.
type Refusal struct {
	Host string `json:"host"`
	// Summary is for the owner's tally, and Reason for administrators.
	Summary string `json:"summary"`
	Reason  string `json:"reason"`
}

// Ranking lists the hosts that fit, best first.
type Ranking struct {
	Hosts []Candidate `json:"hosts"`
	// Explanation is ExplainHosts's alone.
	Explanation Explanation `json:"explanation,omitzero"`
}

// Candidate is a host that fits, and the terms on which the ledger is to judge the claim.
type Candidate struct {
	Host string `json:"host"`
	// Zone is the one that the host's aggregates name; "" for the default zone.
	Zone   string       `json:"zone"`
	Ratios cloud.Ratios `json:"ratios"`
	// Load is what the scheduler saw. The host was judged and ranked by it, so it must not have grown.
	Load cloud.Load `json:"load"`
}

// NoValidHost opens every fault.NoHost. Scripts written for Nova look for these words.
const NoValidHost = "No valid host was found."

// Explanation accounts for every host in one decision.
type Explanation struct {
	// Hosts holds those that passed, best first, and then those that did not.
	Hosts []Verdict `json:"hosts,omitempty"`
	// Tally counts the hosts that were refused, by reasons that name none.
	Tally []Count `json:"tally,omitempty"`
	// Refusal is set if no host passed.
	Refusal *fault.Error `json:"refusal,omitempty"`
}

// Verdict is what became of one host.
type Verdict struct {
	Host string `json:"host"`
	// Filter refused it, for Reason. Both are "" if it passed.
	Filter string `json:"filter,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Weight is the sum of Scores.
	Weight float64 `json:"weight,omitempty"`
	Scores []Score `json:"scores,omitempty"`
}

// Score is one weigher's part of a weight: Value is Raw, normalised and multiplied.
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

// BatchPlacement empties hosts in turn, or fills one.
type BatchPlacement struct {
	Servers []Placement `json:"servers"`
	// Empty lists the hosts to empty, in order. Each is open again afterwards, unless it is in StayShut.
	Empty        []string `json:"empty,omitempty"`
	StayDisabled []string `json:"stay_shut,omitempty"`
	// Later lists further hosts that will be emptied, and so are used only if no other has room.
	Later []string `json:"later,omitempty"`
	// Fill is the host that every server goes to, disabled or not.
	Fill string `json:"fill,omitempty"`
}

// Assignment is one server's move, or the Refusal of it.
type Assignment struct {
	ServerID string `json:"server_id"`
	From     string `json:"from"`
	To       string `json:"to,omitempty"`
	Refusal  string `json:"refusal,omitempty"`
}
