package dashboard

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
)

// glance is how many of each thing the overview shows before it links to the rest.
const glance = 12

type overview struct {
	Attention []notice
	Moves     []activeMove
	MoreMoves bool
	Zones     []zoneView
	// Servers stand in for the zones, which are for administrators.
	Servers listing[client.ServerSummary]
}

// notice is something that needs a person.
type notice struct {
	Badge               badge
	Subject, Text, Link string
}

// activeMove is a move under way, with the step that it is at.
type activeMove struct {
	client.Move
	Step client.Step
}

type zoneView struct {
	client.Zone
	Shown []client.HostCapacity
}

func showOverview(v *pageRequest) (any, error) {
	v.Title = "Overview"
	o := &overview{}
	parts := []func(*pageRequest) error{o.readActiveMoves, o.readUnconfirmed, o.readBroken}
	if v.Admin() {
		parts = append(parts, o.readZones, o.readHostsDown, o.readStoppedOperations)
	} else {
		parts = append(parts, func(v *pageRequest) (err error) {
			o.Servers, err = searchServers(v, client.ServerSearch{})
			return err
		})
	}
	if v.Fleet() {
		parts = append(parts, o.readPendingKeys)
	}
	for _, read := range parts {
		if err := read(v); err != nil {
			return nil, err
		}
	}
	return o, nil
}

// notices words the first few things, and links to the list of all if there are more.
func notices[T any](things []T, all string, word func(T) notice) (list []notice) {
	for _, thing := range things[:min(len(things), glance)] {
		list = append(list, word(thing))
	}
	if len(things) > glance {
		list = append(list, notice{Badge: list[0].Badge, Subject: "More like these", Link: all})
	}
	return list
}

var firstFew = client.Page{Limit: glance + 1}

func (o *overview) readActiveMoves(v *pageRequest) error {
	// Moves that are under way come before those that may only be queued.
	for _, status := range []cloud.MoveStatus{
		cloud.PostMigrating, cloud.Migrating, cloud.Reverting, cloud.Confirming, cloud.PreMigrating,
	} {
		moves, err := v.api.MovesPage(v.Context(), client.MoveFilter{Status: string(status)}, firstFew)
		if err != nil {
			return err
		}
		o.MoreMoves = o.MoreMoves || len(moves) > glance
		for _, listed := range moves[:min(len(moves), glance)] {
			move, err := v.api.Move(v.Context(), listed.ID)
			if err != nil {
				return err
			}
			f := activeMove{move, openStep(move)}
			o.Moves = append(o.Moves, f)
			if f.Step.Waiting != "" {
				o.Attention = append(o.Attention, notice{
					badge{"waiting", "warn"}, move.ServerName, f.Step.Waiting, link("moves", move.ID),
				})
			}
		}
	}
	return nil
}

func (o *overview) readUnconfirmed(v *pageRequest) error {
	moves, err := v.api.MovesPage(v.Context(), client.MoveFilter{Status: string(cloud.MoveFinished)}, firstFew)
	o.Attention = append(o.Attention, notices(moves, "/moves?status=finished", func(m client.Move) notice {
		return notice{
			badge{"unconfirmed", "warn"}, m.ServerName,
			fmt.Sprintf("Its %s awaits a confirm or a revert.", m.Kind), link("moves", m.ID),
		}
	})...)
	return err
}

func (o *overview) readBroken(v *pageRequest) error {
	broken, err := v.api.SearchServers(v.Context(), client.ServerSearch{Status: "ERROR"}, firstFew)
	o.Attention = append(o.Attention, notices(broken, "/servers?status=ERROR", func(s client.ServerSummary) notice {
		return notice{badgeOf(s.Status), s.Name, "Its page gives the cause.", link("servers", s.ID)}
	})...)
	return err
}

func (o *overview) readHostsDown(v *pageRequest) error {
	down, err := v.api.SearchHosts(v.Context(), client.HostSearch{State: "down"}, firstFew)
	o.Attention = append(o.Attention, notices(down, "/hosts?state=down", func(h client.HostCapacity) notice {
		return notice{badgeOf("down"), h.Name, fmt.Sprintf("Servers on it: %d.", h.Servers), link("hosts", h.Name)}
	})...)
	return err
}

// readStoppedOperations looks only at the latest: an old failure has long been dealt with.
func (o *overview) readStoppedOperations(v *pageRequest) error {
	latest, err := v.api.HostOperationsPage(v.Context(), firstFew)
	for i, op := range latest {
		redone := slices.ContainsFunc(latest[:i], func(later client.HostOperation) bool {
			return later.Request.Target == op.Request.Target
		})
		if canResume(op) && !redone {
			o.Attention = append(o.Attention, notice{
				badgeOf(op.State), op.Request.Kind + " " + op.Request.Target, op.Outcome, link("host-operations", op.ID),
			})
		}
	}
	return err
}

func (o *overview) readPendingKeys(v *pageRequest) error {
	keys, err := v.api.MinionKeysIn(v.Context(), string(execution.KeyPending))
	o.Attention = append(o.Attention, notices(keys, "/commands/keys", func(k client.MinionKey) notice {
		return notice{badge{"pending key", "warn"}, k.Name, "It asks to join from " + k.Address + ".", "/commands/keys"}
	})...)
	return err
}

func (o *overview) readZones(v *pageRequest) error {
	zones, err := v.api.Zones(v.Context())
	for _, zone := range zones {
		shown, hostsErr := v.api.SearchHosts(v.Context(), client.HostSearch{Zone: zone.Name}, client.Page{Limit: glance})
		o.Zones, err = append(o.Zones, zoneView{zone, shown}), cmp.Or(err, hostsErr)
	}
	return err
}

// Link leads to all of the zone's hosts.
func (z zoneView) Link() string { return "/hosts?" + url.Values{"zone": {z.Name}}.Encode() }
