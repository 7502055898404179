package identity

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/fault"
)

// Change holds what is to be set on a project or a user. Its nil fields stay as they are.
type Change struct {
	Name        *string `json:"name"`
	Description *string `json:"description"`
	Enabled     *bool   `json:"enabled"`
	// The remaining fields apply only to users.
	Email            *string `json:"email"`
	DefaultProjectID *string `json:"default_project_id"`
	Password         *string `json:"password"`
}

func set[T any](field, value *T) { *field = *cmp.Or(value, field) }

// ToProject applies the change to a project.
func (c Change) ToProject(p *accountdb.Project) {
	set(&p.Name, c.Name)
	set(&p.Description, c.Description)
	set(&p.Enabled, c.Enabled)
}

// ToUser applies the change to a user, except for the password, which must be hashed first.
func (c Change) ToUser(u *accountdb.User) {
	set(&u.Name, c.Name)
	set(&u.Description, c.Description)
	set(&u.Enabled, c.Enabled)
	set(&u.Email, c.Email)
	set(&u.DefaultProjectID, c.DefaultProjectID)
}

// UpdateProject changes a project. While it is disabled its tokens do not work.
func (d *Directory) UpdateProject(
	ctx context.Context, id string, change Change,
) (project accountdb.Project, err error) {
	err = d.db.Tx(ctx, func(tx *gorm.DB) error {
		project, err = db.One[accountdb.Project](db.Locked(tx).Where("id = ?", id), notFound("project", id))
		if err != nil {
			return err
		}
		change.ToProject(&project)
		if err := checkProject(&project); err != nil {
			return err
		}
		return db.OnDuplicate(db.Update(tx, &project, "name", "description", "enabled"), nameTaken("project", project.Name))
	})
	return project, err
}

// UpdateUser changes a user. Setting a password or disabling the user revokes all of the user's tokens.
func (d *Directory) UpdateUser(ctx context.Context, id string, change Change) (user accountdb.User, err error) {
	hash, err := d.hashPassword(*cmp.Or(change.Password, new("")))
	project := change.DefaultProjectID
	if err == nil && project != nil && *project != "" {
		err = d.CheckProject(ctx, "", *project)
	}
	if err != nil {
		return user, err
	}
	err = d.db.Tx(ctx, func(tx *gorm.DB) error {
		user, err = db.One[accountdb.User](db.Locked(tx).Where("id = ?", id), notFound("user", id))
		if err != nil {
			return err
		}
		change.ToUser(&user)
		if change.Password != nil {
			user.PasswordHash = hash
		}
		if err := checkUser(&user); err != nil {
			return err
		}
		err := db.Update(tx, &user, "name", "description", "enabled", "email", "default_project_id", "password_hash")
		if err == nil && (change.Password != nil || !user.Enabled) {
			err = tx.Where("user_id = ?", id).Delete(&accountdb.Token{}).Error
		}
		return db.OnDuplicate(err, nameTaken("user", user.Name))
	})
	return user, err
}

// ChangePassword sets a user's new password after checking the present one.
func (d *Directory) ChangePassword(ctx context.Context, present Password, next string) error {
	if next == "" {
		return fault.New(fault.Invalid, "The new password must not be empty.")
	}
	user, err := d.authenticate(ctx, present)
	if err == nil {
		_, err = d.UpdateUser(ctx, user.ID, Change{Password: &next})
	}
	return err
}
