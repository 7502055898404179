package store

import (
	"cmp"
	"context"
	"maps"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/fault"
)

// KeyRef names one key. It includes the fingerprint, so that an operator cannot accept or reject a key other
// than the one that they saw.
type KeyRef struct{ Name, Fingerprint string }

// KeysIn lists the keys in one state, or all if that is "", without their grains and labels.
func (s *Store) KeysIn(ctx context.Context, state execution.KeyState) ([]fleetdb.Key, error) {
	return db.All[fleetdb.Key](s.db.Read(ctx).Where(&fleetdb.Key{State: state}).
		Omit("grains", "labels").Order("name, created_at"))
}

// Accept accepts keys, so that their minions can connect and be given jobs.
func (s *Store) Accept(ctx context.Context, by cloud.Caller, keys []KeyRef) error {
	return s.decide(ctx, keys, func(c *change, key *fleetdb.Key) error { return c.accept(by, key, "") })
}

// Reject refuses keys until they are accepted or deleted.
func (s *Store) Reject(ctx context.Context, by cloud.Caller, keys []KeyRef) error {
	return s.decide(ctx, keys, func(c *change, key *fleetdb.Key) error {
		rejected := fleetdb.Key{Name: key.Name, Fingerprint: key.Fingerprint, State: execution.KeyRejected}
		return cmp.Or(c.endTargetsOf(key, "rejected"), db.Update(c.tx, &rejected, "state", "connected"),
			c.record(by, "key", key.Name, "reject", key.Fingerprint))
	})
}

// Delete removes keys and their labels. The key of a minion that still runs is pending again once it next
// connects.
func (s *Store) Delete(ctx context.Context, by cloud.Caller, keys []KeyRef) error {
	return s.decide(ctx, keys, func(c *change, key *fleetdb.Key) error { return c.delete(by, key, "") })
}

func (c *change) delete(by cloud.Caller, key *fleetdb.Key, why string) error {
	return cmp.Or(c.endTargetsOf(key, "deleted"), c.tx.Delete(key).Error,
		c.record(by, "key", key.Name, "delete", key.Fingerprint+why))
}

// RemoveHost removes a host together with its keys and the tokens for its name, so that it returns only if
// somebody accepts it. A rejected key stays rejected.
func (s *Store) RemoveHost(ctx context.Context, by cloud.Caller, name string, loseVolumes bool) error {
	return s.write(ctx, func(c *change) error {
		if err := hosts.Remove(c.tx, name, loseVolumes); err != nil {
			return err
		}
		keys, err := db.All[fleetdb.Key](c.tx.Where("name = ? AND state <> ?", name, execution.KeyRejected))
		for i := 0; i < len(keys) && err == nil; i++ {
			err = c.delete(by, &keys[i], ", since its host was removed")
		}
		return cmp.Or(err, c.tx.Where("name = ?", name).Delete(&fleetdb.Token{}).Error, c.changeRoster())
	})
}

func (s *Store) decide(ctx context.Context, keys []KeyRef, decide func(*change, *fleetdb.Key) error) error {
	clusters := map[string]bool{}
	err := s.write(ctx, func(c *change) error {
		for _, ref := range keys {
			key, err := db.One[fleetdb.Key](c.tx.Where("name = ? AND fingerprint = ?", ref.Name, ref.Fingerprint),
				fault.New(fault.NotFound, "%.200q has no key with the fingerprint %.64q.", ref.Name, ref.Fingerprint))
			if err != nil {
				return err
			}
			clusters[key.Cluster] = true
			if err := decide(c, &key); err != nil {
				return err
			}
		}
		return c.changeRoster()
	})
	if err == nil {
		s.reloadMasters(ctx, clusters)
	}
	return err
}

func acceptedKey(query *gorm.DB, name string, missing error) (fleetdb.Key, error) {
	return db.One[fleetdb.Key](query.Where("name = ? AND state = ?", name, execution.KeyAccepted), missing)
}

func (c *change) accept(by cloud.Caller, key *fleetdb.Key, how string) error {
	holder, err := acceptedKey(c.tx, key.Name, nil)
	if err != nil {
		return err
	}
	if holder.Name != "" && holder.Fingerprint != key.Fingerprint {
		return fault.New(fault.Conflict,
			"%s already has the accepted key %s. If the host was reinstalled, delete that key first.",
			key.Name, holder.Fingerprint)
	}
	key.State, key.Conflict = execution.KeyAccepted, ""
	return cmp.Or(db.Update(c.tx, key, "state", "conflict"),
		c.tx.Model(&fleetdb.Key{}).Where("name = ? AND state = ?", key.Name, execution.KeyPending).
			Update("state", execution.KeyDenied).Error,
		c.record(by, "key", key.Name, "accept", key.Fingerprint+how))
}

// endTargetsOf ends the unfinished targets of a key's minion, so that a later key with the same name does not
// inherit them.
func (c *change) endTargetsOf(key *fleetdb.Key, verb string) error {
	if key.State != execution.KeyAccepted {
		return nil
	}
	reason := "its key was " + verb
	return cmp.Or(
		c.endTargets(execution.TargetUndelivered, reason, "minion = ? AND status IN ?", key.Name, notSent),
		c.endTargets(execution.TargetUnknown, reason+" while it ran",
			"minion = ? AND status = ?", key.Name, execution.TargetRunning))
}

// Label sets a minion's trusted labels. An empty value removes one.
func (s *Store) Label(ctx context.Context, by cloud.Caller, name string, labels map[string]string) error {
	var changes []string
	for label, value := range labels {
		err := cmp.Or(checkKey("a label's name", label), cloud.CheckText("label "+label, value, cloud.MaxNameLength))
		if err != nil {
			return err
		}
		changes = append(changes, label+"="+value)
	}
	return s.write(ctx, func(c *change) error {
		key, err := acceptedKey(c.tx, name,
			fault.New(fault.NotFound, "No minion with an accepted key is named %.200q.", name))
		if err != nil {
			return err
		}
		merged := map[string]string{}
		maps.Copy(merged, key.Labels)
		maps.Copy(merged, labels)
		maps.DeleteFunc(merged, func(_, value string) bool { return value == "" })
		key.Labels = merged
		return cmp.Or(db.Update(c.tx, &key, "labels"), c.changeRoster(),
			c.record(by, "minion", name, "label", summary(changes)))
	})
}

// checkKey refuses a label's name or a pillar key that could not be written in a target expression.
func checkKey(field, key string) error {
	if len(key) > 200 || strings.ContainsAny(key, ":=/ ") {
		return fault.New(fault.Invalid, "%s must have at most 200 bytes, and no colon, equals sign, slash or space", field)
	}
	return cloud.CheckName(field, key)
}
