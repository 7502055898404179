package identity

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/share"
)

var (
	errBadLogin = fault.New(fault.Unauthenticated, "The user name or the password is wrong.")
	errBadScope = fault.New(fault.Unauthenticated, "The user has no role in that project, or there is no such project.")
	errBadToken = fault.New(fault.Unauthenticated, "The request needs a valid token in X-Auth-Token.")
)

// Ref names a user or a project by its id or, failing that, its name.
type Ref struct{ ID, Name string }

func (r Ref) match(query *gorm.DB) *gorm.DB {
	if r.ID != "" {
		return query.Where("id = ?", r.ID)
	}
	return query.Where("name = ?", r.Name)
}

// Session is the user, project and roles behind a token. An unscoped token's session has no project.
type Session struct {
	accountdb.Token
	UserName, ProjectName string
	// Roles includes the implied ones.
	Roles []string `gorm:"-"`
	// Credential is the one that the token came from, if any.
	Credential accountdb.ApplicationCredential `gorm:"-"`
}

// Caller returns the identity that requests with this token act as.
func (s Session) Caller() cloud.Caller {
	return cloud.Caller{UserID: s.UserID, UserName: s.UserName, ProjectID: s.ProjectID, Roles: s.Roles}
}

// Password is a login attempt with a password. Source is the client's address.
type Password struct {
	User           Ref
	Secret, Source string
}

// Scope is the project that a token is requested for. The zero value means the user's default project, or an
// unscoped token if the user cannot use that project.
type Scope struct {
	Project  *Ref
	Unscoped bool
}

func (d *Directory) authenticate(ctx context.Context, p Password) (user accountdb.User, err error) {
	err = d.verify(ctx, p.Source, p.Secret, func(read *gorm.DB) (_ account, err error) {
		user, err = db.One[accountdb.User](p.User.match(read).Where("enabled AND password_hash <> ''"), nil)
		return account{cmp.Or(user.Name, p.User.ID, p.User.Name), user.PasswordHash}, err
	})
	return user, err
}

// Login trades a password for a token.
func (d *Directory) Login(ctx context.Context, password Password, scope Scope) (string, Session, error) {
	user, err := d.authenticate(ctx, password)
	if err != nil {
		return "", Session{}, err
	}
	return d.issue(ctx, user, scope, db.Now().Add(d.tokenLife))
}

// Rescope trades a token for one with another scope. The new token expires when the first does.
func (d *Directory) Rescope(
	ctx context.Context, token, source string, scope Scope,
) (secret string, session Session, err error) {
	var user accountdb.User
	err = d.runQueued(ctx, "address "+source, share.FullWeight/4, func() (err error) {
		session, err = d.Validate(ctx, token)
		if err == nil {
			user, err = d.User(ctx, session.UserID)
		}
		return err
	})
	if err == nil && session.CredentialID != "" { // The new token would have all of the user's roles.
		err = fault.New(fault.Forbidden, "A token from an application credential cannot be traded for another.")
	}
	if err == nil {
		err = d.runQueued(ctx, "account "+source+" "+user.Name, share.FullWeight, func() (err error) {
			secret, session, err = d.issue(ctx, user, scope, session.ExpiresAt)
			return err
		})
	}
	return secret, session, err
}

func (d *Directory) issue(
	ctx context.Context, user accountdb.User, scope Scope, expiry time.Time,
) (string, Session, error) {
	token := accountdb.Token{UserID: user.ID, ExpiresAt: expiry}
	if !scope.Unscoped {
		wanted := cmp.Or(scope.Project, &Ref{ID: user.DefaultProjectID})
		project, err := db.One[accountdb.Project](ofUser(wanted.match(d.db.Read(ctx)), user.ID).Where("enabled"),
			errBadScope)
		if err != nil && (scope.Project != nil || !errors.Is(err, errBadScope)) {
			return "", Session{}, err
		}
		token.ProjectID = project.ID
	}
	return d.store(ctx, token)
}

func (d *Directory) store(ctx context.Context, token accountdb.Token) (string, Session, error) {
	secret := rand.Text() + rand.Text()
	token.Digest, token.IssuedAt = digest(secret), db.Now()
	err := d.db.Tx(ctx, func(tx *gorm.DB) error {
		return errors.Join(
			tx.Where("expires_at < ?", token.IssuedAt).Delete(&accountdb.Token{}).Error,
			tx.Create(&token).Error,
		)
	})
	if err != nil {
		return "", Session{}, err
	}
	session, err := d.Validate(ctx, secret)
	return secret, session, err
}

// Validate returns a token's session. It reads the roles afresh, so a role that was withdrawn after the login
// is no longer included.
func (d *Directory) Validate(ctx context.Context, secret string) (Session, error) {
	type row struct {
		Session
		Role string
	}
	rows, err := db.All[row](d.db.Read(ctx).Table("tokens").
		Select("tokens.*, users.name AS user_name, projects.name AS project_name, role_grants.role").
		Joins("JOIN users ON users.id = tokens.user_id AND users.enabled").
		Joins("LEFT JOIN projects ON projects.id = tokens.project_id AND projects.enabled").
		Joins("LEFT JOIN role_grants ON role_grants.user_id = users.id AND role_grants.project_id = projects.id").
		Where("tokens.digest = ? AND tokens.expires_at > ?", digest(secret), db.Now()))
	if err != nil {
		return Session{}, err
	}
	if len(rows) == 0 || rows[0].ProjectID != "" && rows[0].Role == "" {
		return Session{}, errBadToken
	}
	session := rows[0].Session
	var granted []string
	for _, r := range rows {
		granted = append(granted, r.Role)
	}
	session.Roles = withImplied(granted)
	if session.CredentialID == "" {
		return session, nil
	}
	session.Credential, err = db.One[accountdb.ApplicationCredential](d.db.Read(ctx).
		Where("id = ?", session.CredentialID), errBadToken)
	allowed := withImplied(session.Credential.Roles)
	session.Roles = slices.DeleteFunc(session.Roles, func(role string) bool { return !slices.Contains(allowed, role) })
	if err != nil || len(session.Roles) == 0 {
		return Session{}, cmp.Or(err, error(errBadToken))
	}
	return session, nil
}

// withImplied adds the roles that the granted ones imply, and drops those that mean nothing to Ferry.
func withImplied(granted []string) (roles []string) {
	for _, role := range Roles {
		if slices.Contains(granted, role) || len(roles) > 0 && role != cloud.RoleFleet {
			roles = append(roles, role)
		}
	}
	return roles
}

// Revoke deletes a token.
func (d *Directory) Revoke(ctx context.Context, secret string) error {
	return d.db.Tx(ctx, func(tx *gorm.DB) error { return tx.Delete(&accountdb.Token{Digest: digest(secret)}).Error })
}

func digest(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
