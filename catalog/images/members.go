package images

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

const (
	pending  = "pending"
	accepted = "accepted"
	// maxMembers is Glance's default.
	maxMembers = 128
)

var memberStatuses = []string{pending, accepted, "rejected"}

func requireShared(image catalogdb.Image, err error) error {
	if err == nil && image.Visibility != shared {
		return fault.New(fault.Forbidden, "Only shared images have members, and image %s is %s.",
			image.ID, image.Visibility)
	}
	return err
}

// visibleMembers returns a query for the members that the caller may see. A member project sees only itself.
func visibleMembers(read *gorm.DB, caller cloud.Caller, id string) (*gorm.DB, error) {
	image, err := Get(read, caller, id)
	query := read.Where("image_id = ?", id)
	if !caller.CanSee(image.ProjectID) {
		query = query.Where("project_id = ?", caller.ProjectID)
	}
	return query, requireShared(image, err)
}

// Members lists the projects with which an image is shared.
func Members(read *gorm.DB, caller cloud.Caller, id string) ([]catalogdb.ImageMember, error) {
	query, err := visibleMembers(read, caller, id)
	if err != nil {
		return nil, err
	}
	return db.All[catalogdb.ImageMember](query.Order("created_at, project_id"))
}

// Member finds one project with which an image is shared.
func Member(read *gorm.DB, caller cloud.Caller, id, project string) (catalogdb.ImageMember, error) {
	query, err := visibleMembers(read, caller, id)
	if err != nil {
		return catalogdb.ImageMember{}, err
	}
	return db.One[catalogdb.ImageMember](query.Where("project_id = ?", project),
		fault.New(fault.NotFound, "Image %s is not shared with project %s.", id, project))
}

// Share lets a project use an image by its id. The image appears in that project's lists only after the
// project has accepted it.
func (c *Catalog) Share(
	ctx context.Context, caller cloud.Caller, id, project string,
) (member catalogdb.ImageMember, err error) {
	err = c.db.Tx(ctx, func(tx *gorm.DB) error {
		if err := requireShared(owned(db.Locked(tx), caller, id)); err != nil {
			return err
		}
		var members int64
		if err := tx.Model(&member).Where("image_id = ?", id).Count(&members).Error; err != nil {
			return err
		} else if members >= maxMembers {
			return fault.New(fault.TooLarge, "An image may be shared with at most %d projects; make it a community image.",
				maxMembers)
		}
		row := catalogdb.ImageMember{ImageID: id, ProjectID: project, Status: pending}
		err := db.Insert(tx, &row, fault.New(fault.Conflict, "Image %s is already shared with project %s.", id, project))
		if err != nil {
			return err
		}
		member = row
		return nil
	})
	return member, err
}

// SetMemberStatus records whether a project accepts an image that was shared with it. The image's owner cannot answer
// on the project's behalf.
func (c *Catalog) SetMemberStatus(
	ctx context.Context, caller cloud.Caller, id, project, status string,
) (member catalogdb.ImageMember, err error) {
	if !slices.Contains(memberStatuses, status) {
		return member, fault.New(fault.Invalid, "status is %.40q, but must be accepted, rejected or pending", status)
	}
	err = c.db.Tx(ctx, func(tx *gorm.DB) error {
		member, err = Member(tx, caller, id, project)
		if err != nil {
			return err
		} else if !caller.CanSee(project) {
			return fault.New(fault.Forbidden, "Only project %s may accept or reject the image.", project)
		}
		member.Status = status
		return db.Update(tx, &member, "status")
	})
	return member, err
}

// Unshare undoes Share. The project's servers keep running on the image.
func (c *Catalog) Unshare(ctx context.Context, caller cloud.Caller, id, project string) error {
	return c.db.Tx(ctx, func(tx *gorm.DB) error {
		if _, err := owned(tx, caller, id); err != nil {
			return err
		}
		member, err := Member(tx, caller, id, project)
		if err != nil {
			return err
		}
		return tx.Delete(&member).Error
	})
}
