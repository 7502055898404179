package maintenance

import (
	"context"
	"strings"
	"time"

	"github.com/ferry/ferry/conductor/controllers"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/fleet/target"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/natural"
)

// match resolves the target, and refuses it if it includes a compute host that cannot be reached. Other
// unreachable machines are only listed as left out, since anybody who can reach a master can leave a pending
// key.
func (s *Service) match(ctx context.Context, options hostop.Options) (names, leftOut []string, err error) {
	if options.StopBy != nil && options.StopBy.Before(time.Now()) {
		return nil, nil, fault.New(fault.Invalid, "The time to stop by, %s, has passed.",
			options.StopBy.Format(time.RFC3339))
	}
	if options.Reboot {
		if err := protocol.CheckCall(protocol.SystemReboot, nil, s.cfg.Fleet.ScriptsOnly); err != nil {
			return nil, nil, err
		}
	}
	reach, err := s.jobs.ResolveTarget(ctx, target.Kind(options.TargetKind), options.Target)
	leftOut = describeUnreachable(reach.Others)
	switch {
	case err != nil:
		return nil, nil, err
	case len(reach.Hosts) > 0:
		return nil, nil, fault.New(fault.Conflict,
			"The target takes hosts on which nothing can run. Accept their keys (see `ferry key list`), "+
				"or leave them out as with -C '* and not %s'.\n%s", reach.Hosts[0].Name,
			strings.Join(describeUnreachable(reach.Hosts), "\n"))
	case len(reach.Unknown) > 0:
		leftOut = append(leftOut, abbreviateNames(reach.Unknown)+": its grains are not known, since it has no accepted key")
	}
	if len(reach.Minions) == 0 {
		err = fault.New(fault.Invalid, "No host matches %.200q; see `ferry minion list`.%s",
			options.Target, strings.Join(append([]string{""}, leftOut...), "\n"))
	}
	for _, minion := range reach.Minions {
		if minion.Status != store.Online {
			return nil, nil, fault.New(fault.Conflict,
				"The minion of %s is %s. Start it, or leave the host out of the target.",
				minion.Name, strings.ReplaceAll(minion.Status, "_", " "))
		}
		names = append(names, minion.Name)
		if options.Reboot && err == nil {
			err = controllers.RequireOtherControllers(s.db.Read(ctx), minion.Name)
		}
	}
	return names, leftOut, err
}

// describeUnreachable groups the machines by why they cannot be reached, and returns one line for each
// reason.
func describeUnreachable(machines []store.Unreachable) (lines []string) {
	byKey := map[execution.KeyState][]string{}
	for _, machine := range machines {
		byKey[machine.Key] = append(byKey[machine.Key], machine.Name)
	}
	for _, state := range []execution.KeyState{execution.KeyRejected, execution.KeyPending, execution.KeyDenied, ""} {
		reason := "its key is " + string(state)
		if state == "" {
			reason = "it has no minion"
		}
		if names := byKey[state]; names != nil {
			lines = append(lines, abbreviateNames(names)+": "+reason)
		}
	}
	return lines
}

// abbreviateNames lists a limited number of names, so that thousands of stray keys do not swell a plan.
func abbreviateNames(names []string) string {
	const most = 1000
	if len(names) > most {
		return natural.Abbreviate(names[:most]) + " and more"
	}
	return natural.Abbreviate(names)
}
