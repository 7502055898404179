// Package keypairs keeps users' public keys. Not for import by other programs.
package keypairs

import (
	"cmp"
	"context"
	"regexp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

const maxKeyLength = 16384

// safeName restricts a keypair's name, because the name ends up in paths and in authorized_keys.
var safeName = regexp.MustCompile(`^[\pL\pM\pN\p{So} _.@-]+$`)

// Create stores a keypair, within the given project's quota. If k has no public key, a pair is generated. The
// private key is then returned, and is not stored.
func Create(
	ctx context.Context, database *db.DB, projectID string, k *accountdb.Keypair,
) (privateKey string, err error) {
	err = cmp.Or(cloud.CheckName("name", k.Name), cloud.CheckText("user_id", k.UserID, 64),
		cloud.CheckText("public_key", k.PublicKey, maxKeyLength))
	if err != nil {
		return "", err
	}
	if !safeName.MatchString(k.Name) {
		return "", fault.New(fault.Invalid,
			"Keypair name contains unsafe characters: it may hold letters, digits, spaces and _.@-")
	}
	if k.PublicKey == "" {
		k.PublicKey, privateKey, err = generate(k.Type, k.UserID)
		if err != nil {
			return "", err
		}
	}
	k.Fingerprint, err = fingerprint(k.Type, k.PublicKey)
	if err != nil {
		return "", err
	}
	return privateKey, database.Tx(ctx, func(tx *gorm.DB) error {
		if err := db.Lock(tx, "keypairs/"+k.UserID); err != nil {
			return err
		}
		k.ID = 0
		if err := db.Insert(tx, k, fault.New(fault.Conflict, "Key pair '%s' already exists.", k.Name)); err != nil {
			return err
		}
		count, err := Count(tx, k.UserID)
		return cmp.Or(err, quotas.Allow(tx, quotas.Holder{ProjectID: projectID, UserID: k.UserID}, quotas.KeyPairs, count))
	})
}

// Count returns how many keypairs a user has.
func Count(query *gorm.DB, userID string) (count int64, err error) {
	err = query.Model(&accountdb.Keypair{}).Where("user_id = ?", userID).Count(&count).Error
	return count, err
}

// Get finds one of a user's keypairs.
func Get(query *gorm.DB, userID, name string) (accountdb.Keypair, error) {
	return db.One[accountdb.Keypair](query.Where("user_id = ? AND name = ?", userID, name),
		fault.New(fault.NotFound, "Keypair %s not found for user %s.", name, userID))
}

// List returns a user's keypairs by name.
func List(query *gorm.DB, userID string, page db.Page) ([]accountdb.Keypair, error) {
	return db.Paged[accountdb.Keypair](query.Where("user_id = ?", userID),
		query.Where("user_id = ?", userID), page, db.Order{By: "name", Marker: "name"})
}

// Delete removes a keypair. Servers keep their own copies.
func Delete(ctx context.Context, database *db.DB, userID, name string) error {
	return database.Tx(ctx, func(tx *gorm.DB) error {
		k, err := Get(tx, userID, name)
		if err != nil {
			return err
		}
		return tx.Delete(&k).Error
	})
}
