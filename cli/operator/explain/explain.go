// Package explain shows the scheduler's reasons, and dumps a cloud as a case for it.
// Not for import by other programs.
package explain

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/natural"
	"github.com/ferry/ferry/internal/wire"
)

// Verdicts shows each host with its score per weigher, or with the filter that refused it.
func Verdicts(hosts []client.Verdict) string { return verdictTable(hosts).String() }

func verdictTable(hosts []client.Verdict) output.Table {
	t := output.Table{{"HOST", "RESULT", "WHY"}}
	// Hosts in other zones were never candidates, so they share one row.
	otherZones := map[string][]string{}
	for _, h := range hosts {
		if h.Filter == "AvailabilityZoneFilter" {
			otherZones[h.Reason] = append(otherZones[h.Reason], h.Host)
		}
	}
	for _, h := range hosts {
		if sameReason := otherZones[h.Reason]; len(sameReason) > 1 {
			if sameReason[0] == h.Host {
				t.Add(natural.Abbreviate(sameReason), h.Filter, h.Reason)
			}
			continue
		} else if h.Filter != "" {
			t.Add(h.Host, h.Filter, h.Reason)
			continue
		}
		scores := make([]string, len(h.Scores))
		for i, s := range h.Scores {
			scores[i] = fmt.Sprintf("%s %.4f (%s)", s.Weigher, s.Value, strconv.FormatFloat(s.Raw, 'g', 10, 64))
		}
		t.Add(h.Host, fmt.Sprintf("weight %.4f", h.Weight), cmp.Or(strings.Join(scores, ", "), "fits; nothing to weigh"))
	}
	return t
}

// explanationTable lists each host for an administrator. Other users get only a count of hosts for each
// reason.
func explanationTable(e client.Explanation) output.Table {
	if len(e.Hosts) > 0 {
		return verdictTable(e.Hosts)
	}
	t := output.Table{{"HOSTS", "RESULT", "WHY"}, {strconv.Itoa(e.Passed), "fit"}}
	for _, count := range e.Tally {
		t.Add(strconv.Itoa(count.Hosts), count.Filter, count.Reason)
	}
	return t
}

var errNoValidHost = fault.New(fault.NoHost, "%s", wire.NoValidHost)

// PrintPlan prints the result of a dry run. If no host fits, it prints the reasons and then returns an error.
func PrintPlan(s *session.Session, plan any, outcome output.Table, e client.Explanation, err error) error {
	switch {
	case err == nil:
		return s.Print(plan, outcome, explanationTable(e))
	case e.Refusal != "" && (len(e.Tally) == 0 || s.JSON):
		return cmp.Or(s.Print(plan), errors.New(e.Refusal))
	case e.Refusal != "":
		return cmp.Or[error](s.Print(plan, explanationTable(e)), errNoValidHost)
	}
	return err
}
