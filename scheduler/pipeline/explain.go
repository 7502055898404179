package pipeline

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// maxHostsNamed keeps a refusal readable in a large cloud; the tally still counts every host.
const maxHostsNamed = 20

// Explain is like Decide, but also returns the verdict on every host. If no host fits, that is reported in
// the explanation and not as an error.
func (p *Pipeline) Explain(ctx context.Context, f *Fleet, r *Request) (wire.Ranking, error) {
	d := p.begin(f, r)
	defer d.end()
	if err := d.filter(ctx); err != nil {
		return wire.Ranking{}, err
	}
	d.scores = make([][]wire.Score, len(d.passed))
	if err := d.weigh(ctx); err != nil {
		return wire.Ranking{}, err
	}
	refusals := d.refusals()
	explanation := wire.Explanation{Hosts: d.ranked(), Tally: tally(refusals)}
	for _, r := range refusals {
		for _, i := range r.hosts {
			explanation.Hosts = append(explanation.Hosts, wire.Verdict{
				Host: f.entries[i].Name, Filter: r.filter, Reason: r.reasonFor(f.entries[i]),
			})
		}
	}
	if len(d.passed) == 0 {
		explanation.Refusal = d.noHost(refusals)
	}
	return wire.Ranking{Hosts: d.candidates(), Explanation: explanation}, nil
}

// ranked gives the verdicts of the hosts that passed, best first.
func (d *decision) ranked() []wire.Verdict {
	verdicts := make([]wire.Verdict, len(d.passed))
	for k, i := range d.passed {
		verdicts[k] = wire.Verdict{Host: d.fleet.entries[i].Name, Weight: d.weights[k], Scores: d.scores[k]}
	}
	var preferred string
	if k := d.preferred(); k >= 0 {
		preferred = verdicts[k].Host
	}
	slices.SortStableFunc(verdicts, func(a, b wire.Verdict) int {
		return cmp.Or(bit(b.Host == preferred)-bit(a.Host == preferred), cmp.Compare(b.Weight, a.Weight))
	})
	return verdicts
}

// refusal is a check, and the hosts that it was the first to rule out.
type refusal struct {
	*check
	hosts []id
}

func (c *check) reasonFor(e *entry) string {
	if c.reason == nil {
		return c.summary
	}
	return c.reason(e)
}

// refusals runs the checks again, and records which hosts each one drops. The result is in the order that an
// administrator wants to read: first the hosts that were already tried, then those that passed the most
// checks.
func (d *decision) refusals() (refusals []refusal) {
	left := slices.Clone(d.fleet.allIDs)
	before := make([]id, 0, len(left))
	for n := range d.checks {
		before = append(before[:0], left...)
		left = d.checks[n].keep(left)
		if len(left) < len(before) && d.checks[n].filter != namedHost {
			refusals = append(refusals, refusal{&d.checks[n], slices.Clone(except(left)(before))})
		}
	}
	tried := slices.DeleteFunc(slices.Clone(refusals), func(r refusal) bool { return !r.alreadyTried })
	slices.Reverse(refusals)
	return append(tried, slices.DeleteFunc(refusals, func(r refusal) bool { return r.alreadyTried })...)
}

// tally counts the hosts by reason, the commonest first.
func tally(refusals []refusal) (counts []wire.Count) {
	for _, r := range refusals {
		at := slices.IndexFunc(counts, func(c wire.Count) bool { return c.Reason == r.summary })
		if at >= 0 {
			counts[at].Hosts += len(r.hosts)
		} else {
			counts = append(counts, wire.Count{Filter: r.filter, Reason: r.summary, Hosts: len(r.hosts)})
		}
	}
	slices.SortFunc(counts, func(a, b wire.Count) int {
		return cmp.Or(b.Hosts-a.Hosts, strings.Compare(a.Reason, b.Reason))
	})
	return counts
}

// noHost builds the "No valid host" error. Owners see how many hosts were ruled out for each reason, and
// administrators also see which hosts.
func (d *decision) noHost(refusals []refusal) *fault.Error {
	switch {
	case len(d.fleet.entries) == 0:
		return fault.New(fault.NoHost, "%s No compute host has registered.", wire.NoValidHost)
	case len(refusals) == 0:
		return fault.New(fault.NoHost, "%s The host that was asked for is gone.", wire.NoValidHost)
	}
	var counts, reasons []string
	for _, c := range tally(refusals) {
		counts = append(counts, english.Plural(c.Hosts, "host", "")+": "+c.Reason)
	}
	named := 0
	for _, r := range refusals {
		shown := r.hosts[:min(len(r.hosts), max(maxHostsNamed-named, 0))]
		if r.filter == zoneFilterName && len(r.hosts) > 1 { // Hosts in other zones are not worth naming.
			shown = nil
		}
		for _, i := range shown {
			reasons = append(reasons, d.fleet.entries[i].Name+": "+r.reasonFor(d.fleet.entries[i]))
			named++
		}
		if rest := len(r.hosts) - len(shown); rest > 0 {
			reasons = append(reasons,
				english.Plural(rest, map[bool]string{true: "more "}[len(shown) > 0]+"host", "")+": "+r.summary)
		}
	}
	return fault.New(fault.NoHost, "%s %s", wire.NoValidHost, strings.Join(counts, "; ")).
		WithDetail("%s %s", wire.NoValidHost, strings.Join(reasons, "; "))
}
