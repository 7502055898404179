package failover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/natural"
	"github.com/ferry/ferry/internal/wire"
)

// hold is why a host that is down is not fenced.
type hold struct {
	cause  cause
	reason string
}

func (h *hold) Error() string { return h.reason }

// cause is a label of the metric of held hosts.
type cause string

const (
	causeDisarmed    cause = "disarmed"
	causeMaintenance cause = "maintenance"
	causeTooMany     cause = "too_many"
	causeController  cause = "controller_away"
	causeAlive       cause = "alive"
	causeNoWitness   cause = "no_witness"
	causeNoFence     cause = "no_fence"
)

var (
	inMaintenance  = hold{causeMaintenance, "it is in a maintenance or a drain, or is disabled and has no servers"}
	controllerAway = hold{
		causeController,
		"this conductor has not been in touch with the broker and the database for a whole conductor.service_down_time",
	}
)

var remedies = map[cause]string{
	causeMaintenance: "if it is dead, run `ferry host evacuate HOST`",
	causeDisarmed:    "run `ferry failover arm` when the planned work is over",
	causeTooMany:     "check the network; run `ferry host evacuate HOST` for each host that is really dead",
	causeController:  "check the broker and the database; the host is judged once they have worked for that long",
	causeAlive:       "start its agent, or mend its link to the broker; `ferry host evacuate HOST` fences it anyway",
	causeNoWitness:   "find out whether it is dead; if so, run `ferry host evacuate HOST`",
	causeNoFence:     "mend its fence device, or power it off and run `ferry host force-down HOST`; then evacuate it",
}

// replaceHeld tells the log and the metrics of each change. The caller must have locked the watch.
func (s *Service) replaceHeld(held map[string]hold) {
	for host, why := range s.watch.held {
		if why.cause != held[host].cause {
			metrics.FailoverHeld.WithLabelValues(string(why.cause)).Dec()
		}
	}
	for host, why := range held {
		if why.cause == s.watch.held[host].cause {
			continue
		}
		metrics.FailoverHeld.WithLabelValues(string(why.cause)).Inc()
		if why.cause != causeMaintenance {
			s.log.Error("a host is down, and is not fenced", "host", host, "reason", why.reason)
		}
	}
	s.watch.held = held
}

func (s *Service) changeHeld(change func(map[string]hold)) {
	s.watch.mu.Lock()
	defer s.watch.mu.Unlock()
	held := maps.Clone(s.watch.held)
	change(held)
	s.replaceHeld(held)
}

// Describe lists the hosts that this conductor finds down, and does not fence.
func (s *Service) Describe(context.Context, wire.None) (wire.FailoverStatus, error) {
	s.watch.mu.Lock()
	defer s.watch.mu.Unlock()
	status := wire.FailoverStatus{Enabled: s.cfg.Failover.Enabled}
	for _, host := range slices.SortedFunc(maps.Keys(s.watch.held), natural.Compare) {
		why := s.watch.held[host]
		status.Held = append(status.Held, wire.HeldHost{Host: host, Cause: string(why.cause), Reason: why.reason})
	}
	return status, nil
}

// Findings reports a disarming, the hosts that are down and not fenced, and the servers that wait on a dead host.
func (s *Service) Findings(ctx context.Context) (findings []wire.Finding, err error) {
	read := s.db.Read(ctx)
	disarming, disarmingErr := failoverdb.Disarmed(read)
	if disarming.ID != 0 && s.cfg.Failover.Enabled {
		findings = append(findings, wire.Finding{
			Kind: "failover", Detail: describeDisarming(disarming), Remedy: remedies[causeDisarmed],
		})
	}
	status, _ := s.Describe(ctx, wire.None{})
	for _, held := range status.Held {
		findings = append(findings, wire.Finding{
			Kind: "failover", Problem: cause(held.Cause) != causeMaintenance, Host: held.Host,
			Detail: "the host is down, and is not fenced: " + held.Reason,
			Remedy: strings.ReplaceAll(remedies[cause(held.Cause)], "HOST", held.Host),
		})
	}
	stranded, err := db.All[struct{ Host, ServerID, Problem string }](
		failoverdb.Stranded(read).Select("failovers.host, server_id, problem"))
	for _, server := range stranded {
		findings = append(findings, wire.Finding{
			Kind: "failover", Problem: true, Host: server.Host, ServerID: server.ServerID,
			Detail: "the server waits on a dead host: " + cmp.Or(server.Problem, "it has not been tried yet"),
			Remedy: "bring the host back, or remove the cause and run `ferry host evacuate " + server.Host + "`",
		})
	}
	return findings, cmp.Or(disarmingErr, err)
}

func describeDisarming(d failoverdb.Disarming) string {
	return strings.TrimSuffix(fmt.Sprintf("%s disarmed failover at %s: %s",
		d.UserName, d.CreatedAt.UTC().Format(time.RFC3339), d.Reason), ": ")
}
