package ovn

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/conductor/ovn/render"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Scripts read the kinds of finding, so none ever changes.
const (
	kindOVN     = "ovn"
	kindDrift   = "drift"
	kindPort    = "port"
	kindRouter  = "router"
	kindChassis = "chassis"
)

const (
	// secondLook is the time that a change under way gets to arrive, before it is reported.
	secondLook = 2 * time.Second
	// maxDrift is how many drifted things are named.
	maxDrift = 20
)

// Findings is the doctor's check of OVN. It writes nothing, and reports only what it sees twice.
func (s *Service) Findings(ctx context.Context) ([]wire.Finding, error) {
	found, err := s.examineTwice(ctx)
	if !isUnreachable(err) {
		return found.summary(), err
	}
	detail, waiting := fault.From(err).For(true), int64(0)
	err = s.db.Read(ctx).Model(&networkdb.Change{}).Count(&waiting).Error
	return []wire.Finding{{
		Kind: kindOVN, Problem: true, Detail: fmt.Sprintf("%s; changes that wait: %d", detail, waiting),
		Remedy: "start it, or correct network.ovn_nb_connection and its TLS files; guests keep their traffic meanwhile",
	}}, err
}

func (s *Service) examineTwice(ctx context.Context) (findings, error) {
	if !s.simulated() {
		// This fails sooner than a read of all the rows would.
		if _, err := s.call(ctx, ovsdb.Select(globalTable, []string{"nb_cfg"})); err != nil {
			return nil, unreachable(err)
		}
	}
	first, err := s.examine(ctx)
	if err != nil || len(first) == 0 {
		return nil, err
	}
	if err := backoff.Sleep(ctx, secondLook); err != nil {
		return nil, err
	}
	second, err := s.examine(ctx)
	maps.DeleteFunc(second, func(f wire.Finding, _ bool) bool { return !first[f] })
	return second, err
}

// findings is a set.
type findings map[wire.Finding]bool

func (f findings) problem(finding wire.Finding) {
	finding.Problem = true
	f[finding] = true
}

// summary sorts the findings, and counts the drift that is too much to list.
func (f findings) summary() (list []wire.Finding) {
	drifted := 0
	for _, finding := range slices.SortedFunc(maps.Keys(f), func(a, b wire.Finding) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Detail, b.Detail))
	}) {
		if finding.Kind == kindDrift {
			if drifted++; drifted > maxDrift {
				continue
			}
		}
		list = append(list, finding)
	}
	if drifted > maxDrift {
		list = append(list, wire.Finding{
			Kind: kindDrift, Problem: true, Detail: fmt.Sprintf("%d more things differ in OVN", drifted-maxDrift),
		})
	}
	return list
}

func (s *Service) examine(ctx context.Context) (findings, error) {
	read, found := s.db.Read(ctx), findings{}
	oldest, changesErr := db.One[networkdb.Change](read.Order("ordinal"), nil)
	lease, err := db.One[networkdb.Writer](read, nil)
	if err := cmp.Or(changesErr, err); err != nil {
		return nil, err
	}
	if oldest.ID != "" {
		found.problem(wire.Finding{
			Kind: kindOVN,
			Detail: fmt.Sprintf("changes wait for OVN; the oldest is number %d, to the %s %s",
				oldest.Ordinal, oldest.Kind, oldest.ID),
			Remedy: "see the conductors' logs; each needs ovsdb-client and the same [network] settings",
		})
	}
	if s.simulated() || lease.CloudID == "" {
		return found, nil
	}
	rows, err := readSnapshot(ctx, s.client)
	if err != nil {
		return nil, err
	}
	m, all, err := loadModel(read, uuid.MustParse(lease.CloudID))
	if err != nil {
		return nil, err
	}
	d, steps := compare(&m.Cloud, all, rows)
	for _, lacking := range steps {
		found.problem(wire.Finding{
			Kind: kindDrift, Detail: "OVN differs from the database in " + lacking.String(),
			Remedy: "the reconciler repairs it within network.ovn_repair_interval, or logs why OVN refuses that",
		})
	}
	found.guests(d, rows)
	found.bindings(m)
	return found, found.portsDown(read, m, rows)
}

// guests notes others' ports, which Ferry neither filters nor deletes.
func (f findings) guests(d diff, rows snapshot) {
	for key, names := range d.have.guests {
		slices.Sort(names)
		finding := wire.Finding{Kind: kindOVN, Detail: fmt.Sprintf("the %s %s has ports that Ferry did not make: %s",
			key.Table.Name, rows[key]["name"].Text(), strings.Join(names, ", "))}
		if d.want.rows[key] == nil {
			finding.Problem = true
			finding.Remedy = "it has been deleted in Ferry, and goes from OVN once you delete those ports"
		}
		f[finding] = true
	}
}

func (f findings) bindings(m *model) {
	for _, router := range m.Routers {
		if router.GatewayPortID != "" && len(m.GatewayChassis(router)) == 0 {
			f.problem(wire.Finding{
				Kind: kindRouter, Detail: fmt.Sprintf("the router %s has no chassis for its gateway", router.ID),
				Remedy: "map all its provider networks on one host, in ovn-bridge-mappings",
			})
		}
	}
	for _, port := range m.Ports {
		for _, host := range []string{port.Host, port.NextHost} {
			if host != "" && port.UnderOVN() && m.Hosts[host].Chassis == "" {
				f.problem(wire.Finding{
					Kind: kindChassis, Host: host, Detail: "has ports under OVN, but reports no chassis",
					Remedy: "run `ferry doctor host` there",
				})
			}
		}
	}
}

// portsDown finds the ports that ovn-northd has not seen, and those of idle, running servers that no chassis carries.
func (f findings) portsDown(read *gorm.DB, m *model, rows snapshot) error {
	var ids []string
	err := read.Table("servers").Where("running AND operation_id = 0 AND vm_state <> ?", cloud.Deleted).
		Pluck("id", &ids).Error
	slices.Sort(ids)
	unseen := ""
	for _, port := range m.Ports {
		row := rows[m.Key(render.SwitchPort, port.ID)]
		if row != nil && row["up"].Equal(ovsdb.EmptySet) && (unseen == "" || port.ID < unseen) {
			unseen = port.ID
		}
		if _, runs := slices.BinarySearch(ids, port.ServerID); runs && port.UnderOVN() && !port.Disabled && !isUp(row) {
			f.problem(wire.Finding{
				Kind: kindPort, Host: port.Host, ServerID: port.ServerID,
				Detail: fmt.Sprintf("runs, but its port %s is not up in OVN", port.ID),
				Remedy: "run `ferry doctor host` on its host, and see ovn-controller's log there",
			})
		}
	}
	if unseen != "" {
		f.problem(wire.Finding{
			Kind:   kindOVN,
			Detail: "ovn-northd has not taken up the port " + unseen,
			Remedy: "start ovn-northd, or see its log",
		})
	}
	return err
}
