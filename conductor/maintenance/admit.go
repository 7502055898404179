package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/natural"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// maxConcurrentEstimates bounds how many moves a plan asks the agents about at once.
const maxConcurrentEstimates = 16

// draft is a host operation that has been checked and planned, but not stored.
type draft struct {
	options hostop.Options
	tasks   []hostdb.HostTask
	*movePlan
}

func (d *draft) hosts() (names []string) {
	for _, task := range d.tasks {
		names = append(names, task.Host)
	}
	return names
}

// Start admits a host operation, and returns its id.
func (s *Service) Start(ctx context.Context, request wire.HostOperationRequest) (string, error) {
	hostOp := hostdb.Operation{
		UUID: uuid.NewString(), RequestID: requestid.From(ctx), Caller: request.Caller, State: hostop.Running,
	}
	earlier, err := db.One[hostdb.Operation](s.db.Read(ctx).Where("request_id = ?", hostOp.RequestID), nil)
	if err != nil || earlier.ID != 0 {
		return earlier.UUID, err
	}
	d, err := s.draft(ctx, request.Options)
	if err != nil {
		return "", err
	} else if refusal := d.refusal(); refusal != "" {
		return "", fault.New(fault.Conflict, "%s", refusal)
	}
	var op operationdb.Operation
	err = s.db.Tx(ctx, func(tx *gorm.DB) (err error) {
		hostOp.ID, hostOp.Options = 0, d.options
		if err := cmp.Or(s.requireFree(tx, 0, d.hosts()), tx.Create(&hostOp).Error); err != nil {
			return err
		}
		for i := range d.tasks {
			d.tasks[i].HostOperationID = hostOp.ID
		}
		op, err = s.begin(tx, &hostOp, request.Caller, runState{})
		return errors.Join(err, tx.CreateInBatches(d.tasks, insertBatch).Error, insertMoves(tx, hostOp.ID, d.moves))
	})
	if err == nil {
		s.runner.Launch(op)
	}
	return hostOp.UUID, err
}

// Plan is a dry run of Start. It adds estimates for as many moves as the agents can answer in time.
func (s *Service) Plan(ctx context.Context, request wire.HostOperationRequest) (wire.HostOperationPlan, error) {
	d, err := s.draft(ctx, request.Options)
	if err != nil {
		return wire.HostOperationPlan{}, err
	}
	plan := wire.HostOperationPlan{
		Hosts: d.hosts(), Refusal: d.refusal(), Options: d.options, Moves: make([]wire.PlannedMove, len(d.moves)),
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Bus.ResponseTimeout.Duration/3)
	defer cancel()
	var estimates errgroup.Group
	estimates.SetLimit(maxConcurrentEstimates)
	for i, m := range d.moves {
		planned := &plan.Moves[i]
		*planned = wire.PlannedMove{
			Kind:          m.Kind,
			Host:          m.Host,
			ServerID:      m.ServerID,
			Name:          m.Name,
			Source:        m.Source,
			Destination:   m.Destination,
			Running:       m.Running,
			Problem:       m.Problem,
			Live:          m.Live,
			RestartReason: m.RestartReason,
		}
		if m.Kind != "" { // Only its data is sent, which is at most this.
			planned.Bytes = d.volumeBytes[m.ServerID]
		} else if m.Phase == hostop.MovePlanned {
			estimates.Go(func() error {
				cost, _ := s.mover.Estimate(ctx, d.servers[m.ServerID], m.Destination, m.Live)
				planned.Bytes, planned.Off = cost.Bytes, cost.Off
				if cost.Live != nil {
					planned.Pause = cost.Live.Pause
				}
				return nil
			})
		}
	}
	return plan, estimates.Wait()
}

// refusal says why the operation cannot start, or returns "". A drain is refused only for a server that has
// no destination, and leaves behind those that cannot move at all. A maintenance is refused for both kinds,
// since it would only stop at them.
func (d *draft) refusal() string {
	var reasons []string
	for _, serverMove := range d.moves {
		if serverMove.Phase == hostop.MoveBlocked && !d.options.Partial &&
			(d.unplaced[serverMove.ServerID] || d.options.Kind == hostop.Maintain) {
			reasons = append(reasons, fmt.Sprintf("%s on %s: %s", serverMove.Name, serverMove.Source, serverMove.Problem))
		}
	}
	if len(reasons) == 0 {
		return ""
	}
	return "Nothing was moved, since not every server can be; --partial goes on without these.\n" +
		joinFirst(reasons, "\n")
}

func joinFirst(items []string, separator string) string {
	const most = 10
	if len(items) > most {
		items = append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(items, separator)
}

// requireFree refuses hosts that another host operation holds. It locks the fleet's counter row to serialize
// admissions, since a machine without an agent has no host row to lock.
func (s *Service) requireFree(tx *gorm.DB, except int64, names []string) error {
	if _, err := db.All[fleetdb.Counter](db.Locked(tx)); err != nil {
		return err
	}
	return hostdb.RequireNoOperation(tx.Where("upkeep_id <> ?", except), names...)
}

func (s *Service) draft(ctx context.Context, options hostop.Options) (*draft, error) {
	d, names := &draft{options: options}, []string{options.Target}
	err := pinScripts(s.db.Read(ctx), &d.options)
	if err == nil && options.Kind == hostop.Maintain {
		names, d.options.LeftOut, err = s.match(ctx, options)
	} else if err == nil {
		_, err = hosts.Get(s.db.Read(ctx), options.Target)
	}
	if err != nil {
		return nil, err
	}
	known, err := hosts.ListByName(s.db.Read(ctx), names...)
	if err := cmp.Or(err, hostdb.RequireNoOperation(s.db.Read(ctx), names...)); err != nil {
		return nil, err
	}
	byName := map[string]hosts.Host{}
	for _, host := range known {
		byName[host.Name] = host
		if !host.Up() && (options.Kind != hostop.Restore || options.Return) {
			return nil, fault.New(
				fault.Conflict,
				"Host %s is down. Start its agent or, if it is dead, see `ferry server evacuate --help` and `ferry host remove --help`.",
				host.Name,
			)
		}
	}
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(cmp.Compare(byName[a].Servers, byName[b].Servers),
			cmp.Compare(byName[a].Used.RAMMiB, byName[b].Used.RAMMiB), natural.Compare(a, b))
	})
	for i, name := range names {
		host, hasAgent := byName[name]
		d.tasks = append(d.tasks, hostdb.HostTask{
			Host:          name,
			Position:      i,
			Phase:         hostop.HostWaiting,
			HasAgent:      hasAgent,
			StaysDisabled: staysDisabled(host.Host, options.Kind),
		})
	}
	if options.Kind == hostop.Restore {
		d.movePlan, err = s.planReturn(ctx, d.options, nil)
	} else {
		d.movePlan, err = s.planDrain(ctx, d.options, d.tasks, nil, nil)
	}
	return d, err
}
