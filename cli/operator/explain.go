package operator

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ferry/ferry/client"
)

// Verdicts shows each host with its score per weigher, or with the filter that refused it.
func Verdicts(hosts []client.Verdict) string { return verdictTable(hosts).String() }

func verdictTable(hosts []client.Verdict) table {
	t := table{{"HOST", "RESULT", "WHY"}}
	for _, h := range hosts {
		if h.Filter != "" {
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

// printPlan shows a dry run. One that no host fits still shows why, and then fails.
func (s *session) printPlan(plan any, outcome table, e client.Explanation, err error) error {
	switch {
	case err == nil:
		return s.print(plan, outcome, explanationTable(e))
	case e.Refusal != "":
		return cmp.Or(s.print(plan, explanationTable(e)), errors.New(e.Refusal))
	}
	return err
}
