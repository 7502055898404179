package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

// Applicant is a key that a minion has presented, and that is not in its master's roster.
type Applicant struct {
	KeyRef
	Cluster, Address, Token string
}

func asMinion(name string) cloud.Caller { return cloud.Caller{UserName: "minion:" + name} }

// applicantRows is what the database holds about an applicant.
type applicantRows struct {
	// key has no name if the key is new. token has no digest unless there is a token that would accept the key.
	key       fleetdb.Key
	token     fleetdb.Token
	nameTaken bool
}

func (a Applicant) read(query func() *gorm.DB) (found applicantRows, err error) {
	keys, err := db.All[fleetdb.Key](query().Where("name = ?", a.Name))
	at := slices.IndexFunc(keys, func(k fleetdb.Key) bool { return k.Fingerprint == a.Fingerprint })
	if at >= 0 {
		found.key = keys[at]
	}
	found.nameTaken = len(keys) > 0
	// A token neither replaces an accepted key nor overrules a rejection.
	decided := found.key.State == execution.KeyRejected ||
		slices.ContainsFunc(keys, func(k fleetdb.Key) bool { return k.State == execution.KeyAccepted })
	if err == nil && a.Token != "" && !decided {
		found.token, err = db.One[fleetdb.Token](query().
			Where("digest = ? AND cluster = ? AND name IN ? AND expires_at > ?",
				protocol.Digest([]byte(a.Token)), a.Cluster, []string{"", a.Name}, db.Now()), nil)
	}
	return found, err
}

// Enrol returns an applicant's key. It stores a new key if fewer than maxWaiting keys of its cluster are
// undecided. With a valid token, the key is stored and accepted whatever that number is.
func (s *Store) Enrol(ctx context.Context, a Applicant, maxWaiting int) (fleetdb.Key, error) {
	// A minion whose key is pending asks every few seconds, so that case is answered without a write.
	found, err := a.read(func() *gorm.DB { return s.db.Read(ctx) })
	if err != nil || found.key.Name != "" && found.token.Digest == "" {
		return found.key, err
	}
	enrolled := new(fleetdb.Key)
	err = s.writeBatched(ctx, func(c *change) (err error) {
		*enrolled, err = c.enrol(a, maxWaiting)
		return err
	})
	if err != nil {
		return fleetdb.Key{}, err
	}
	if enrolled.Name == "" {
		return fleetdb.Key{}, fault.New(fault.Refused,
			"%d keys are waiting for a decision already, which is master.max_waiting_keys", maxWaiting)
	}
	return *enrolled, nil
}

func (c *change) enrol(a Applicant, maxWaiting int) (fleetdb.Key, error) {
	found, err := a.read(func() *gorm.DB { return c.tx })
	if err != nil {
		return found.key, err
	}
	key, hasToken := found.key, found.token.Digest != ""
	if key.Name == "" {
		var waiting int64
		// Each master has its own limit, so that a flood of keys in one cluster locks no other out.
		undecided := []execution.KeyState{execution.KeyPending, execution.KeyDenied}
		err := c.tx.Model(&fleetdb.Key{}).Where("cluster = ? AND state IN ?", a.Cluster, undecided).Count(&waiting).Error
		if err != nil || waiting >= int64(maxWaiting) && !hasToken {
			return key, err
		}
		key = fleetdb.Key{
			Name: a.Name, Fingerprint: a.Fingerprint, Cluster: a.Cluster, Address: a.Address, State: execution.KeyPending,
		}
		if found.nameTaken {
			key.State = execution.KeyDenied
		}
		err = cmp.Or(c.tx.Create(&key).Error,
			c.record(asMinion(a.Name), "key", a.Name, string(key.State), a.Fingerprint+" from "+a.Address))
		if err != nil {
			return key, err
		}
	}
	if hasToken {
		err = cmp.Or(c.tx.Delete(&found.token).Error, c.accept(found.token.Issuer, &key, " by a token"), c.changeRoster())
	}
	return key, err
}

// NewToken returns a token with which one key is accepted. If the cluster's master has ever run, the token
// includes its fingerprint, so that a minion shows the token to no other master.
func (s *Store) NewToken(
	ctx context.Context, by cloud.Caller, cluster, name string, life time.Duration,
) (text string, token fleetdb.Token, err error) {
	cluster, text = cmp.Or(cluster, s.cfg.Cluster), rand.Text()
	if !config.IsName(cluster) || name != "" && !config.IsName(name) {
		return "", token, fault.New(fault.Invalid, "The name of a cluster or a minion must be %s.", config.NameRule)
	}
	token = fleetdb.Token{
		Digest: protocol.Digest([]byte(text)), Cluster: cluster, Name: name, Issuer: by, ExpiresAt: db.Now().Add(life),
	}
	var master fleetdb.Master
	err = s.write(ctx, func(c *change) (err error) {
		master, err = db.One[fleetdb.Master](c.tx.Where("cluster = ?", cluster), nil)
		return cmp.Or(err, c.tx.Create(&token).Error,
			c.record(by, "token", cluster, "create", "for "+cmp.Or(name, "any minion")))
	})
	if master.Fingerprint != "" {
		text += "." + master.Fingerprint
	}
	return text, token, err
}
