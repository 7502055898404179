package images

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
)

const (
	// deleted is the visibility of an image that no user sees any more, but whose file a host may still need.
	deleted = "deleted"
	// All deleted images are looked at every collectInterval, and newly deleted ones every recentInterval.
	collectInterval = time.Hour
	recentInterval  = 5 * time.Second
)

// inUse reports whether a server is based on the image's content. Evacuating that server would need the file.
func inUse(query *gorm.DB, image catalogdb.Image) (bool, error) {
	if image.SHA256 == "" {
		return false, nil
	}
	user, err := db.One[serverdb.Server](query.Select("id").
		Where("vm_state <> ? AND INSTR(image, ?) > 0", cloud.Deleted, `"sha256":"`+image.SHA256+`"`), nil)
	return user.ID != "", err
}

// dropUnneeded deletes the hidden images that match the condition, except those that a server still uses.
func (c *Catalog) dropUnneeded(ctx context.Context, condition string, args ...any) error {
	var ids []string
	err := c.db.Read(ctx).Model(&catalogdb.Image{}).Where(condition, args...).Pluck("id", &ids).Error
	for _, id := range ids {
		err = errors.Join(err, c.dropIfUnneeded(ctx, id, condition, args))
	}
	return err
}

func (c *Catalog) dropIfUnneeded(ctx context.Context, id, condition string, args []any) error {
	return c.db.Tx(ctx, func(tx *gorm.DB) error {
		image, err := db.One[catalogdb.Image](db.Locked(tx).Where("id = ?", id).Where(condition, args...), nil)
		if err != nil || image.ID == "" {
			return err
		}
		if keep, err := inUse(tx, image); err != nil || keep {
			return err
		}
		return errors.Join(tx.Delete(&image).Error, durable.Remove(c.path(image)))
	})
}

// RunCollector runs until ctx ends. It periodically deletes the files of abandoned uploads, and those of
// deleted images that no server needs any more.
func (c *Catalog) RunCollector(ctx context.Context, log *slog.Logger) {
	var collected time.Time
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; pause = recentInterval {
		var err error
		if time.Since(collected) >= collectInterval {
			collected = time.Now()
			err = errors.Join(c.removeAbandoned(ctx), c.dropUnneeded(ctx, "visibility = ?", deleted))
		} else {
			err = c.dropUnneeded(ctx, "visibility = ? AND updated_at > ?", deleted, db.Now().Add(-3*recentInterval))
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot delete the files of deleted images or abandoned uploads", "error", err)
		}
	}
}
