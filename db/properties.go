package db

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/internal/cloud"
)

// propertySet is an image's properties as they were when servers were built from it. It never changes.
type propertySet struct {
	Digest     string            `gorm:"primaryKey"`
	Properties map[string]string `gorm:"serializer:json"`
	UsedAt     time.Time
}

// detachProperties returns the image as a server keeps it, and the set that it then refers to.
func detachProperties(image cloud.Image) (cloud.Image, propertySet) {
	encoded, _ := json.Marshal(image.Properties) // strings always encode, with their keys in order
	set := propertySet{Digest: fmt.Sprintf("%x", sha256.Sum256(encoded)), Properties: image.Properties, UsedAt: Now()}
	timeout := image.ShutdownTimeout(-1)
	if image.PropertySet, image.Properties = set.Digest, nil; timeout >= 0 {
		image.Properties = map[string]string{cloud.ShutdownTimeoutProperty: fmt.Sprint(int64(timeout.Seconds()))}
	}
	return image, set
}

// StoreProperties stores an image's properties once for all its servers, and returns the image as they keep it.
func StoreProperties(tx *gorm.DB, image cloud.Image) (cloud.Image, error) {
	if len(image.Properties) == 0 {
		return image, nil
	}
	image, set := detachProperties(image)
	return image, tx.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "digest"}}, DoUpdates: clause.AssignmentColumns([]string{"used_at"})}).
		Create(&set).Error
}

// Properties reads a set of them. With no digest it returns those given.
func Properties(query *gorm.DB, digest string, given map[string]string) (map[string]string, error) {
	if digest == "" {
		return given, nil
	}
	set, err := One[propertySet](query.Where("digest = ?", digest), fmt.Errorf("the image properties %s are missing from the database", digest))
	return set.Properties, err
}

// PruneProperties deletes the sets that no server refers to, and that no server was built with since a time.
func PruneProperties(ctx context.Context, d *DB, before time.Time) error {
	var old []string
	if err := d.Read(ctx).Model(&propertySet{}).Where("used_at < ?", before).Pluck("digest", &old).Error; err != nil || len(old) == 0 {
		return err
	}
	servers, err := All[Server](d.Read(ctx).Distinct("image"))
	used := map[string]bool{}
	for _, server := range servers {
		used[server.Image.PropertySet] = true
	}
	for _, digest := range old {
		if err == nil && !used[digest] {
			err = d.Write(ctx, func(tx *gorm.DB) error {
				return tx.Where("digest = ? AND used_at < ?", digest, before).Delete(&propertySet{}).Error
			})
		}
	}
	return err
}

// moveProperties is the part of migration 9 that SQL cannot do. It holds one server's properties at a time, since they had no limit in all.
func moveProperties(ctx context.Context, tx *sql.Tx) error {
	for after := int64(0); ; {
		var encoded []byte
		err := tx.QueryRowContext(ctx, `SELECT ordinal, image FROM servers WHERE ordinal > ? AND image LIKE '%"properties":%' ORDER BY ordinal LIMIT 1`, after).
			Scan(&after, &encoded)
		if err != nil {
			return ignoreNoRows(err)
		}
		var image cloud.Image
		if err := json.Unmarshal(encoded, &image); err != nil {
			return err
		}
		if image.PropertySet == "" {
			if err := movePropertiesOf(ctx, tx, after, image); err != nil {
				return err
			}
		}
	}
}

func movePropertiesOf(ctx context.Context, tx *sql.Tx, ordinal int64, image cloud.Image) error {
	image, set := detachProperties(image)
	properties, _ := json.Marshal(set.Properties)
	kept, _ := json.Marshal(image)
	var stored int
	err := tx.QueryRowContext(ctx, "SELECT COUNT(*) FROM property_sets WHERE digest = ?", set.Digest).Scan(&stored)
	if err == nil && stored == 0 {
		_, err = tx.ExecContext(ctx, "INSERT INTO property_sets (digest, properties, used_at) VALUES (?, ?, ?)", set.Digest, string(properties), set.UsedAt)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, "UPDATE servers SET image = ? WHERE ordinal = ?", string(kept), ordinal)
	}
	return err
}
