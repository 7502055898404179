package serverdb

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
)

// propertySet is an image's properties as they were when servers were built from it. It never changes.
type propertySet struct {
	Digest     string            `gorm:"primaryKey"`
	Properties map[string]string `gorm:"serializer:json"`
	UsedAt     time.Time
}

// DetachProperties moves an image's properties into a shared set. It returns that set, and the image as it is
// stored with a server, which keeps only the set's digest and the shutdown timeout.
func DetachProperties(image cloud.Image) (cloud.Image, propertySet) {
	encoded, _ := json.Marshal(image.Properties) // strings always encode, with their keys in order
	set := propertySet{Digest: fmt.Sprintf("%x", sha256.Sum256(encoded)), Properties: image.Properties, UsedAt: db.Now()}
	timeout := image.ShutdownTimeout(-1)
	image.PropertySet, image.Properties = set.Digest, nil
	if timeout >= 0 {
		image.Properties = map[string]string{cloud.ShutdownTimeoutProperty: fmt.Sprint(int64(timeout.Seconds()))}
	}
	return image, set
}

// StoreProperties stores an image's properties once for all its servers. It returns the image as it is stored
// with each server.
func StoreProperties(tx *gorm.DB, image cloud.Image) (cloud.Image, error) {
	if len(image.Properties) == 0 {
		return image, nil
	}
	image, set := DetachProperties(image)
	onConflict := clause.OnConflict{
		Columns: []clause.Column{{Name: "digest"}}, DoUpdates: clause.AssignmentColumns([]string{"used_at"}),
	}
	return image, tx.Clauses(onConflict).Create(&set).Error
}

// Properties reads the property set that has the digest. If digest is "", it returns given.
func Properties(query *gorm.DB, digest string, given map[string]string) (map[string]string, error) {
	if digest == "" {
		return given, nil
	}
	set, err := db.One[propertySet](query.Where("digest = ?", digest),
		fmt.Errorf("the image properties %s are missing from the database", digest))
	return set.Properties, err
}

// PruneProperties deletes the property sets that no server refers to and that were last used before the given
// time.
func PruneProperties(ctx context.Context, d *db.DB, before time.Time) error {
	var old []string
	err := d.Read(ctx).Model(&propertySet{}).Where("used_at < ?", before).Pluck("digest", &old).Error
	if err != nil || len(old) == 0 {
		return err
	}
	servers, err := db.All[Server](d.Read(ctx).Distinct("image"))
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

// SetImage records that a server's disks now come from an image, which must have all its properties.
func SetImage(tx *gorm.DB, serverID string, image cloud.Image) error {
	image.PropertySet = ""
	stored, err := StoreProperties(tx, image)
	if err != nil {
		return err
	}
	return db.Update(tx, &Server{ID: serverID, Image: stored}, "image")
}
