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

// overviewLimit is how many items of each list the overview shows before it links to the rest.
const overviewLimit = 12

type overview struct {
	Attention []notice
	Moves     []activeMove
	MoreMoves bool
	Zones     []zoneView
	// Servers is shown instead of Zones to users who are not administrators.
	Servers listing[client.ServerSummary]
}

// notice is something that needs a person's attention.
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
	parts := []func(*pageRequest) error{o.readActiveMoves, o.readUnconfirmed, o.readServersInError}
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

// notices makes a notice of each of the first few items, and links to the full list if there are more.
func notices[T any](items []T, allLink string, describe func(T) notice) (list []notice) {
	for _, item := range items[:min(len(items), overviewLimit)] {
		list = append(list, describe(item))
	}
	if len(items) > overviewLimit {
		list = append(list, notice{Badge: list[0].Badge, Subject: "More like these", Link: allLink})
	}
	return list
}

var overviewPage = client.Page{Limit: overviewLimit + 1}

func (o *overview) readActiveMoves(v *pageRequest) error {
	// Moves that are under way come before those that may only be queued.
	for _, status := range []cloud.MoveStatus{
		cloud.PostMigrating, cloud.Migrating, cloud.LiveRunning, cloud.Reverting, cloud.Confirming,
		cloud.LivePreparing, cloud.PreMigrating, cloud.LiveQueued,
	} {
		moves, err := v.api.MovesPage(v.Context(), client.MoveFilter{Status: string(status)}, overviewPage)
		if err != nil {
			return err
		}
		o.MoreMoves = o.MoreMoves || len(moves) > overviewLimit
		for _, listed := range moves[:min(len(moves), overviewLimit)] {
			move, err := v.api.Move(v.Context(), listed.ID)
			if err != nil {
				return err
			}
			active := activeMove{move, currentStep(move)}
			o.Moves = append(o.Moves, active)
			if active.Step.Waiting != "" {
				o.Attention = append(o.Attention, notice{
					badge{"waiting", "warn"}, move.ServerName, active.Step.Waiting, link("moves", move.ID),
				})
			}
		}
	}
	return nil
}

func (o *overview) readUnconfirmed(v *pageRequest) error {
	moves, err := v.api.MovesPage(v.Context(), client.MoveFilter{Status: string(cloud.MoveFinished)}, overviewPage)
	o.Attention = append(o.Attention, notices(moves, "/moves?status=finished", func(m client.Move) notice {
		return notice{
			badge{"unconfirmed", "warn"}, m.ServerName,
			fmt.Sprintf("Its %s awaits a confirm or a revert.", m.Kind), link("moves", m.ID),
		}
	})...)
	return err
}

func (o *overview) readServersInError(v *pageRequest) error {
	servers, err := v.api.SearchServers(v.Context(), client.ServerSearch{Status: "ERROR"}, overviewPage)
	o.Attention = append(o.Attention, notices(servers, "/servers?status=ERROR", func(s client.ServerSummary) notice {
		return notice{badgeOf(s.Status), s.Name, "Its page gives the cause.", link("servers", s.ID)}
	})...)
	return err
}

func (o *overview) readHostsDown(v *pageRequest) error {
	down, err := v.api.SearchHosts(v.Context(), client.HostSearch{State: "down"}, overviewPage)
	o.Attention = append(o.Attention, notices(down, "/hosts?state=down", func(h client.HostCapacity) notice {
		return notice{badgeOf("down"), h.Name, fmt.Sprintf("Servers on it: %d.", h.Servers), link("hosts", h.Name)}
	})...)
	return err
}

// readStoppedOperations reports host operations that are paused or have failed. It reads only the latest few,
// because an old failure has long been dealt with.
func (o *overview) readStoppedOperations(v *pageRequest) error {
	latest, err := v.api.HostOperationsPage(v.Context(), overviewPage)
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
		search := client.HostSearch{Zone: zone.Name}
		shown, hostsErr := v.api.SearchHosts(v.Context(), search, client.Page{Limit: overviewLimit})
		o.Zones, err = append(o.Zones, zoneView{zone, shown}), cmp.Or(err, hostsErr)
	}
	return err
}

// Link leads to all of the zone's hosts.
func (z zoneView) Link() string { return "/hosts?" + url.Values{"zone": {z.Name}}.Encode() }
