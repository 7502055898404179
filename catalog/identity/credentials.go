package identity

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

const (
	maxCredentials = 100
	maxSecret      = 1024
)

var errBadCredential = fault.New(fault.Unauthenticated, "The application credential or its secret is wrong.")

// requireUnrestricted refuses a session from a restricted application credential, so that a leaked credential
// cannot be used to create another.
func (s Session) requireUnrestricted() error {
	if s.CredentialID != "" && !s.Credential.Unrestricted {
		return fault.New(fault.Forbidden,
			"This token is from a restricted application credential, which may not make or delete others.")
	}
	return nil
}

func checkCredential(by Session, c *accountdb.ApplicationCredential, secret string) error {
	if by.ProjectID == "" {
		return fault.New(fault.Forbidden,
			"An application credential takes its project from the token, and this one has none.")
	}
	for _, role := range c.Roles {
		if !slices.Contains(by.Roles, role) {
			return fault.New(fault.Invalid, "An application credential cannot have the role %.40q: the token has only %s.",
				role, strings.Join(by.Roles, ", "))
		}
	}
	if c.ExpiresAt != nil && !c.ExpiresAt.After(db.Now()) {
		return fault.New(fault.Invalid, "expires_at must be in the future")
	}
	return cmp.Or(cloud.CheckName("name", c.Name), cloud.CheckText("description", c.Description, maxDescription),
		cloud.CheckText("secret", secret, maxSecret))
}

// CreateCredential adds an application credential for the session's user and project. If c names no roles, it
// gets all of the session's. The secret is returned, and is generated if none is given.
func (d *Directory) CreateCredential(
	ctx context.Context, by Session, c *accountdb.ApplicationCredential, secret string,
) (string, error) {
	c.ID, c.UserID, c.ProjectID = newID(), by.UserID, by.ProjectID
	secret = cmp.Or(secret, rand.Text()+rand.Text())
	c.Roles = slices.Compact(slices.Sorted(slices.Values(c.Roles)))
	if len(c.Roles) == 0 {
		c.Roles = by.Roles
	}
	err := cmp.Or(by.requireUnrestricted(), checkCredential(by, c, secret))
	if err == nil {
		c.SecretHash, err = d.hashPassword(digest(secret)) // a secret may be longer than bcrypt reads
	}
	if err != nil {
		return "", err
	}
	return secret, d.db.Tx(ctx, func(tx *gorm.DB) error {
		var count int64
		err := cmp.Or(
			db.Lock(tx, "credentials/"+c.UserID),
			tx.Model(&accountdb.ApplicationCredential{}).Where("user_id = ?", c.UserID).Count(&count).Error,
		)
		if err != nil {
			return err
		} else if count >= maxCredentials {
			return fault.New(fault.Forbidden, "A user may have at most %d application credentials.", maxCredentials)
		}
		return db.Insert(tx, c, fault.New(fault.Conflict, "An application credential named %q already exists.", c.Name))
	})
}

// Credentials lists a user's application credentials. If name is set, it lists only the one with that name.
func (d *Directory) Credentials(ctx context.Context, userID, name string) ([]accountdb.ApplicationCredential, error) {
	return db.All[accountdb.ApplicationCredential](named(d.db.Read(ctx).Where("user_id = ?", userID), name))
}

// Credential finds one of a user's application credentials by its id.
func (d *Directory) Credential(ctx context.Context, userID, id string) (accountdb.ApplicationCredential, error) {
	return db.One[accountdb.ApplicationCredential](d.db.Read(ctx).Where("user_id = ? AND id = ?", userID, id),
		notFound("application credential", id))
}

// DeleteCredential revokes an application credential, and so every token that was issued for it.
func (d *Directory) DeleteCredential(ctx context.Context, by Session, userID, id string) error {
	credential, err := d.Credential(ctx, userID, id)
	if err := cmp.Or(by.requireUnrestricted(), err); err != nil {
		return err
	}
	return d.db.Tx(ctx, func(tx *gorm.DB) error { return tx.Delete(&credential).Error })
}

// CredentialProof is a login attempt with an application credential. It names the credential by id, or by
// name and user. Source is the client's address.
type CredentialProof struct {
	Credential, User Ref
	Secret, Source   string
}

// LoginWithCredential issues a token for the credential's project. The token expires no later than the
// credential does.
func (d *Directory) LoginWithCredential(ctx context.Context, p CredentialProof) (string, Session, error) {
	var credential accountdb.ApplicationCredential
	err := d.verify(ctx, p.Source, digest(p.Secret), func(read *gorm.DB) (_ account, err error) {
		query := p.Credential.match(read)
		if p.Credential.ID == "" {
			query = query.Where("user_id IN (?)", p.User.match(read.Model(&accountdb.User{})).Select("id"))
		}
		query = query.Where("user_id IN (SELECT id FROM users WHERE enabled)")
		credential, err = db.One[accountdb.ApplicationCredential](query, nil)
		return account{
			"credential " + cmp.Or(credential.ID, p.Credential.ID, p.User.ID+p.User.Name+" "+p.Credential.Name),
			credential.SecretHash,
		}, err
	})
	if errors.Is(err, errBadLogin) {
		err = errBadCredential
	}
	if err != nil {
		return "", Session{}, err
	}
	expiry := db.Now().Add(d.tokenLife)
	end := credential.ExpiresAt
	if end != nil && !end.After(db.Now()) {
		return "", Session{}, fault.New(fault.Unauthenticated, "The application credential has expired.")
	} else if end != nil && end.Before(expiry) {
		expiry = end.UTC()
	}
	secret, session, err := d.store(ctx, accountdb.Token{
		UserID: credential.UserID, ProjectID: credential.ProjectID, CredentialID: credential.ID, ExpiresAt: expiry,
	})
	if errors.Is(err, errBadToken) {
		err = fault.New(fault.Unauthenticated,
			"The user no longer has any of the application credential's roles, or its project is disabled.")
	}
	return secret, session, err
}
