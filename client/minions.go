package client

import (
	"context"
	"net/http"
	"slices"
	"time"
)

// Minion is a host that can be given jobs.
type Minion struct {
	Name    string `json:"name"`
	Cluster string `json:"cluster"`
	// Status is online, offline, or master_down if the master of its cluster is down.
	Status string `json:"status"`
	// SeenAt is when it last connected or disconnected.
	SeenAt      *time.Time `json:"seen_at"`
	Fingerprint string     `json:"fingerprint"`
	Zone        string     `json:"zone,omitempty"`
	Aggregates  []string   `json:"aggregates,omitempty"`
	// Labels are set by operators. Grains are reported by the minion itself.
	Labels map[string]string `json:"labels,omitempty"`
	Grains map[string]string `json:"grains,omitempty"`
}

// KeyRef names one key.
type KeyRef struct {
	Name        string `json:"name"`
	Fingerprint string `json:"fingerprint"`
}

// MinionKey is a key that a minion has presented to a master under a name.
type MinionKey struct {
	KeyRef
	// State is pending, accepted, rejected, or denied if another key had the name.
	State   string `json:"state"`
	Cluster string `json:"cluster"`
	Address string `json:"address"`
	// Conflict describes a second machine that has used the key.
	Conflict  string    `json:"conflict,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

// KeyDecision is the body of a request to accept, reject or delete keys.
type KeyDecision struct {
	Keys []KeyRef `json:"keys"`
}

// Master is a cluster's master.
type Master struct {
	Cluster     string `json:"cluster"`
	Fingerprint string `json:"fingerprint"`
	Up          bool   `json:"up"`
}

// EnrolmentRequest asks for a token with which one minion's key is accepted without an operator.
type EnrolmentRequest struct {
	// Name, when set, is the only minion that can use it.
	Name    string `json:"name,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	// LifeSeconds is how long the token is valid. 0 means an hour.
	LifeSeconds float64 `json:"life_seconds,omitempty"`
}

// Enrolment is a token for the setting minion.token. It is shown only once.
type Enrolment struct {
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
}

// LabelChange is the body of a request to label a minion. An empty value removes a label.
type LabelChange struct {
	Labels map[string]string `json:"labels"`
}

// PillarEntry gives a value to the minions of a compound target, and to no others.
type PillarEntry struct {
	Target string `json:"target"`
	Key    string `json:"key"`
	Value  string `json:"value"`
}

// Minions lists the minions that match a target. The arguments are as in JobRequest.
func (c *Client) Minions(ctx context.Context, target, targetType string) ([]Minion, error) {
	query := queryOf("target_type", targetType)
	query.Set("target", target)
	return get[[]Minion](ctx, c, ferryService, "/fleet/minions", "minions", query)
}

// LabelMinion sets a minion's trusted labels. An empty value removes one.
func (c *Client) LabelMinion(ctx context.Context, name string, labels map[string]string) error {
	return fleetExec(ctx, c, http.MethodPost, nil, LabelChange{labels}, "minions", name, "labels")
}

// Masters lists the master of each cluster.
func (c *Client) Masters(ctx context.Context) ([]Master, error) {
	return get[[]Master](ctx, c, ferryService, "/fleet/masters", "masters", nil)
}

// MinionKeys lists every key, in whatever state.
func (c *Client) MinionKeys(ctx context.Context) ([]MinionKey, error) {
	return get[[]MinionKey](ctx, c, ferryService, "/fleet/keys", "keys", nil)
}

// AcceptKeys accepts keys, so that their minions can connect and be given jobs.
func (c *Client) AcceptKeys(ctx context.Context, keys ...KeyRef) error {
	return c.decideKeys(ctx, "accept", keys)
}

// RejectKeys refuses keys until they are accepted or deleted, and cuts their connections.
func (c *Client) RejectKeys(ctx context.Context, keys ...KeyRef) error {
	return c.decideKeys(ctx, "reject", keys)
}

// DeleteKeys forgets keys and cuts their connections.
func (c *Client) DeleteKeys(ctx context.Context, keys ...KeyRef) error {
	return c.decideKeys(ctx, "delete", keys)
}

func (c *Client) decideKeys(ctx context.Context, decision string, keys []KeyRef) error {
	const keysPerRequest = 500
	for some := range slices.Chunk(keys, keysPerRequest) {
		if err := fleetExec(ctx, c, http.MethodPost, nil, KeyDecision{some}, "keys", decision); err != nil {
			return err
		}
	}
	return nil
}

// NewEnrolment makes a one-time token.
func (c *Client) NewEnrolment(ctx context.Context, request EnrolmentRequest) (Enrolment, error) {
	return fleetCall[Enrolment](ctx, c, http.MethodPost, nil, request, "tokens")
}

// Pillar lists the entries. Where two give a minion the same key, the later wins.
func (c *Client) Pillar(ctx context.Context) ([]PillarEntry, error) {
	return get[[]PillarEntry](ctx, c, ferryService, "/fleet/pillar", "pillar", nil)
}

// SetPillar adds an entry, or replaces the one of the same target and key.
func (c *Client) SetPillar(ctx context.Context, entry PillarEntry) error {
	return fleetExec(ctx, c, http.MethodPost, nil, entry, "pillar")
}

// UnsetPillar removes an entry.
func (c *Client) UnsetPillar(ctx context.Context, target, key string) error {
	return fleetExec(ctx, c, http.MethodDelete, queryOf("target", target, "key", key), nil, "pillar")
}
