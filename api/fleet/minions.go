package fleet

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/fleet/target"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
)

func findMinions(s *store.Store, r *rest.Request) ([]store.Minion, error) {
	expression := "*"
	switch {
	case r.Query.Has("name") && r.Query.Has("target"):
		return nil, rest.Invalid("name", "it stands in for target, so give only one of them")
	case r.Query.Has("name"):
		return s.MinionsNamed(r.Context(), r.Query["name"])
	case r.Query.Has("target"):
		expression = r.Query.Get("target")
	}
	return s.Minions(r.Context(), target.Kind(r.Query.Get("target_type")), expression)
}

func listMinions(s *store.Store, r *rest.Request) (rest.Reply, error) {
	minions, err := findMinions(s, r)
	return rest.OK("minions", rest.Map(minions, func(m *store.Minion) client.Minion {
		return client.Minion{
			Name: m.Name, Cluster: m.Cluster, Status: m.Status, SeenAt: m.SeenAt, Fingerprint: m.Fingerprint,
			Zone: m.Zone, Aggregates: m.Aggregates, Labels: m.Labels, Grains: m.Grains,
		}
	})), err
}

func labelMinion(s *store.Store, r *rest.Request) (rest.Reply, error) {
	change, err := rest.Decode[client.LabelChange](r)
	if err == nil {
		err = s.Label(r.Context(), r.Caller, r.Var("name"), change.Labels)
	}
	return rest.Empty(http.StatusNoContent), err
}

func listMasters(s *store.Store, r *rest.Request) (rest.Reply, error) {
	masters, err := s.Masters(r.Context())
	return rest.OK("masters", rest.Map(masters, func(m *fleetdb.Master) client.Master {
		return client.Master{Cluster: m.Cluster, Fingerprint: m.Fingerprint, Up: m.Alive}
	})), err
}

func listKeys(s *store.Store, r *rest.Request) (rest.Reply, error) {
	state := execution.KeyState(r.Query.Get("state"))
	valid := []execution.KeyState{
		"", execution.KeyPending, execution.KeyAccepted, execution.KeyRejected, execution.KeyDenied,
	}
	if !slices.Contains(valid, state) {
		return rest.Reply{}, rest.Invalid("state", "it must be pending, accepted, rejected or denied")
	}
	keys, err := s.KeysIn(r.Context(), state)
	return rest.OK("keys", rest.Map(keys, func(k *fleetdb.Key) client.MinionKey {
		return client.MinionKey{
			KeyRef: client.KeyRef{Name: k.Name, Fingerprint: k.Fingerprint},
			State:  string(k.State), Cluster: k.Cluster, Address: k.Address, Conflict: k.Conflict, CreatedAt: k.CreatedAt,
		}
	})), err
}

func decideKeys(decide func(*store.Store, context.Context, cloud.Caller, []store.KeyRef) error) handler {
	return func(s *store.Store, r *rest.Request) (rest.Reply, error) {
		decision, err := rest.Decode[client.KeyDecision](r)
		if err == nil {
			err = decide(s, r.Context(), r.Caller,
				rest.Map(decision.Keys, func(k *client.KeyRef) store.KeyRef { return store.KeyRef(*k) }))
		}
		return rest.Empty(http.StatusNoContent), err
	}
}

func newToken(s *store.Store, r *rest.Request) (rest.Reply, error) {
	request, err := rest.Decode[client.EnrolmentRequest](r)
	lifetime, lifetimeErr := parseSeconds("life_seconds", request.LifeSeconds)
	if err := cmp.Or(err, lifetimeErr); err != nil {
		return rest.Reply{}, err
	}
	text, token, err := s.NewToken(r.Context(), r.Caller, request.Cluster, request.Name, cmp.Or(lifetime, time.Hour))
	return rest.Reply{Status: http.StatusCreated, Body: client.Enrolment{Token: text, ExpiresAt: token.ExpiresAt}}, err
}

func listPillar(s *store.Store, r *rest.Request) (rest.Reply, error) {
	entries, err := s.Pillar(r.Context())
	return rest.OK("pillar", rest.Map(entries, func(e *fleetdb.Pillar) client.PillarEntry {
		return client.PillarEntry{Target: e.Target, Key: e.Name, Value: e.Value}
	})), err
}

func setPillar(s *store.Store, r *rest.Request) (rest.Reply, error) {
	entry, err := rest.Decode[client.PillarEntry](r)
	if err == nil {
		err = s.SetPillar(r.Context(), r.Caller, fleetdb.Pillar{Target: entry.Target, Name: entry.Key, Value: entry.Value})
	}
	return rest.Empty(http.StatusNoContent), err
}

func unsetPillar(s *store.Store, r *rest.Request) (rest.Reply, error) {
	err := s.UnsetPillar(r.Context(), r.Caller, r.Query.Get("target"), r.Query.Get("key"))
	return rest.Empty(http.StatusNoContent), err
}
