// Package identity keeps projects, users, their roles and their tokens. Not for import by other programs.
package identity

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/crypto/bcrypt"
	"golang.org/x/time/rate"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/share"
)

const (
	maxID            = 64
	maxDescription   = 4096
	maxPasswordBytes = 72 // bcrypt reads no further
)

// Roles lists the roles that can be granted. A role's id is its name.
var Roles = []string{cloud.RoleAdmin, cloud.RoleMember, cloud.RoleReader, cloud.RoleFleet}

// Directory is the built-in identity service.
type Directory struct {
	db         *db.DB
	tokenLife  time.Duration
	hashRounds int
	// dummyHash is checked when the user does not exist, so that such a login takes as long as any other.
	dummyHash func() string
	// loginQueues limits how many logins run at once. failures limits the rate of failed logins per address.
	loginQueues share.Queues
	failures    *lru.Cache[string, *rate.Limiter]
}

// New returns a directory.
func New(database *db.DB, cfg config.API) *Directory {
	d := &Directory{db: database, tokenLife: cfg.TokenExpiration.Duration, hashRounds: cfg.PasswordHashRounds}
	d.failures, _ = lru.New[string, *rate.Limiter](16384) // it fails only for a size of 0
	d.dummyHash = sync.OnceValue(func() string {
		hash, _ := d.hashPassword(rand.Text())
		return hash
	})
	return d
}

// newID returns an id in Keystone's format, which is a UUID without dashes.
func newID() string { return strings.ReplaceAll(uuid.NewString(), "-", "") }

func notFound(kind, id string) error {
	return fault.New(fault.NotFound, "Could not find %s: %s.", kind, id)
}

func nameTaken(kind, name string) error {
	return fault.New(fault.Conflict, "A %s named %q already exists.", kind, name)
}

func named(query *gorm.DB, name string) *gorm.DB {
	if name != "" {
		query = query.Where("name = ?", name)
	}
	return query.Order("name")
}

func checkProject(p *accountdb.Project) error {
	return cmp.Or(cloud.CheckName("name", p.Name), cloud.CheckText("description", p.Description, maxDescription))
}

func checkUser(u *accountdb.User) error {
	return cmp.Or(cloud.CheckName("name", u.Name), cloud.CheckText("email", u.Email, cloud.MaxNameLength),
		cloud.CheckText("description", u.Description, maxDescription))
}

// CreateProject adds a project and fills in its id.
func (d *Directory) CreateProject(ctx context.Context, project *accountdb.Project) error {
	if err := checkProject(project); err != nil {
		return err
	}
	project.ID = newID()
	return d.db.Tx(ctx, func(tx *gorm.DB) error { return db.Insert(tx, project, nameTaken("project", project.Name)) })
}

// Project finds a project by its id.
func (d *Directory) Project(ctx context.Context, id string) (accountdb.Project, error) {
	return db.One[accountdb.Project](d.db.Read(ctx).Where("id = ?", id), notFound("project", id))
}

// Projects lists all projects, or the one named.
func (d *Directory) Projects(ctx context.Context, name string) ([]accountdb.Project, error) {
	return db.All[accountdb.Project](named(d.db.Read(ctx), name))
}

// ProjectsOf lists the projects in which a user has a role.
func (d *Directory) ProjectsOf(ctx context.Context, userID string) ([]accountdb.Project, error) {
	return db.All[accountdb.Project](ofUser(d.db.Read(ctx), userID).Order("name"))
}

func ofUser(projects *gorm.DB, userID string) *gorm.DB {
	return projects.Where("id IN (SELECT project_id FROM role_grants WHERE user_id = ?)", userID)
}

// CreateUser adds a user and fills in its id. With no password the user cannot log in.
func (d *Directory) CreateUser(ctx context.Context, user *accountdb.User, password string) error {
	err := checkUser(user)
	if err == nil && user.DefaultProjectID != "" {
		_, err = d.Project(ctx, user.DefaultProjectID)
	}
	if err == nil {
		user.PasswordHash, err = d.hashPassword(password)
	}
	if err != nil {
		return err
	}
	user.ID = newID()
	return d.db.Tx(ctx, func(tx *gorm.DB) error { return db.Insert(tx, user, nameTaken("user", user.Name)) })
}

func (d *Directory) hashPassword(password string) (string, error) {
	if len(password) > maxPasswordBytes {
		return "", fault.New(fault.Invalid, "A password may have at most %d bytes.", maxPasswordBytes)
	}
	if password == "" {
		return "", nil
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), d.hashRounds)
	return string(hash), err
}

// User finds a user by its id.
func (d *Directory) User(ctx context.Context, id string) (accountdb.User, error) {
	return db.One[accountdb.User](d.db.Read(ctx).Where("id = ?", id), notFound("user", id))
}

// Users lists all users, or the one named.
func (d *Directory) Users(ctx context.Context, name string) ([]accountdb.User, error) {
	return db.All[accountdb.User](named(d.db.Read(ctx), name))
}

// Grant gives a user a role in a project.
func (d *Directory) Grant(ctx context.Context, grant accountdb.RoleGrant) error {
	if !slices.Contains(Roles, grant.Role) {
		return notFound("role", grant.Role)
	}
	if _, err := d.User(ctx, grant.UserID); err != nil {
		return err
	}
	if _, err := d.Project(ctx, grant.ProjectID); err != nil {
		return err
	}
	return d.db.Tx(ctx, func(tx *gorm.DB) error { return db.Insert(tx, &grant, nil) })
}

// Assignment is a grant with the names of its user and its project.
type Assignment struct {
	accountdb.RoleGrant
	UserName, ProjectName string
}

// Assignments lists the grants that match the fields of like that are set.
func (d *Directory) Assignments(ctx context.Context, like accountdb.RoleGrant) ([]Assignment, error) {
	return db.All[Assignment](d.db.Read(ctx).Table("role_grants").Where(&like).
		Select("role_grants.*, users.name AS user_name, projects.name AS project_name").
		Joins("JOIN users ON users.id = user_id JOIN projects ON projects.id = project_id").
		Order("project_name, user_name, role"))
}

// Withdraw removes a role from a user. Tokens that were already issued lose the role too.
func (d *Directory) Withdraw(ctx context.Context, grant accountdb.RoleGrant) error {
	return d.db.Tx(ctx, func(tx *gorm.DB) error {
		result := tx.Delete(&grant)
		if result.Error == nil && result.RowsAffected == 0 {
			return notFound("role assignment", grant.Role)
		}
		return result.Error
	})
}

// Admin names the first user and its project.
const Admin = "admin"

// Bootstrap makes sure that the user admin exists, has this password, and administers the project admin. If
// it has to create that project, it lifts the project's quotas.
func (d *Directory) Bootstrap(ctx context.Context, password string) error {
	if password == "" {
		return fault.New(fault.Invalid, "the administrator's password must not be empty")
	}
	hash, err := d.hashPassword(password)
	if err != nil {
		return err
	}
	return d.db.Tx(ctx, func(tx *gorm.DB) error {
		var project accountdb.Project
		var user accountdb.User
		fresh := newID()
		err := tx.Where(accountdb.Project{Name: Admin}).
			Attrs(accountdb.Project{ID: fresh, Enabled: true}).FirstOrCreate(&project).Error
		if err != nil {
			return err
		}
		if project.ID == fresh {
			if err := quotas.SetUnlimited(tx, project.ID); err != nil {
				return err
			}
		}
		err = tx.Where(accountdb.User{Name: Admin}).Attrs(accountdb.User{ID: newID()}).
			Assign(accountdb.User{PasswordHash: hash, DefaultProjectID: project.ID, Enabled: true}).FirstOrCreate(&user).Error
		if err != nil {
			return err
		}
		return db.Insert(tx, &accountdb.RoleGrant{UserID: user.ID, ProjectID: project.ID, Role: cloud.RoleAdmin}, nil)
	})
}
