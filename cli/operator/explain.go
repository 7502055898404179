package operator

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/natural"
	"github.com/ferry/ferry/internal/wire"
)

// Verdicts shows each host with its score per weigher, or with the filter that refused it.
func Verdicts(hosts []client.Verdict) string { return verdictTable(hosts).String() }

func verdictTable(hosts []client.Verdict) table {
	t := table{{"HOST", "RESULT", "WHY"}}
	// The hosts of other zones were never in question, so they share a row.
	elsewhere := map[string][]string{}
	for _, h := range hosts {
		if h.Filter == "AvailabilityZoneFilter" {
			elsewhere[h.Reason] = append(elsewhere[h.Reason], h.Host)
		}
	}
	for _, h := range hosts {
		if alike := elsewhere[h.Reason]; len(alike) > 1 {
			if alike[0] == h.Host {
				t.add(natural.Fold(alike), h.Filter, h.Reason)
			}
			continue
		} else if h.Filter != "" {
			t.add(h.Host, h.Filter, h.Reason)
			continue
		}
		scores := make([]string, len(h.Scores))
		for i, s := range h.Scores {
			scores[i] = fmt.Sprintf("%s %.4f (%s)", s.Weigher, s.Value, strconv.FormatFloat(s.Raw, 'g', 10, 64))
		}
		t.add(h.Host, fmt.Sprintf("weight %.4f", h.Weight), cmp.Or(strings.Join(scores, ", "), "fits; nothing to weigh"))
	}
	return t
}

// explanationTable names the hosts for an administrator, and counts them for an owner.
func explanationTable(e client.Explanation) table {
	if len(e.Hosts) > 0 {
		return verdictTable(e.Hosts)
	}
	t := table{{"HOSTS", "RESULT", "WHY"}, {strconv.Itoa(e.Passed), "fit"}}
	for _, count := range e.Tally {
		t.add(strconv.Itoa(count.Hosts), count.Filter, count.Reason)
	}
	return t
}

var errNoValidHost = fault.New(fault.NoHost, "%s", wire.NoValidHost)

// printPlan shows a dry run. One that no host fits still shows why, and then fails.
func (s *session) printPlan(plan any, outcome table, e client.Explanation, err error) error {
	switch {
	case err == nil:
		return s.print(plan, outcome, explanationTable(e))
	case e.Refusal != "" && (len(e.Tally) == 0 || s.json):
		return cmp.Or(s.print(plan), errors.New(e.Refusal))
	case e.Refusal != "":
		return cmp.Or[error](s.print(plan, explanationTable(e)), errNoValidHost)
	}
	return err
}
