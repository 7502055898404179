package images

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// grantLife leaves room for a slow download to resume.
const grantLife = 24 * time.Hour

// The purpose is signed with a grant, so that one kind cannot serve as the other.
const (
	toDownload = ""
	toUpload   = "upload"
)

var errBadGrant = fault.New(fault.NotFound, "The grant is wrong or has expired, or the image is gone.")

// Grant returns a signed, expiring permission to download a server's image, because an agent has no account.
// Any image with the same content will do. It returns nil if there is none.
func Grant(query *gorm.DB, wanted cloud.Image) (*wire.Download, error) {
	image, err := db.One[catalogdb.Image](query.Where("id = ? AND sha256 = ?", wanted.ID, wanted.Base.SHA256), nil)
	if err == nil && image.ID == "" && wanted.Base.SHA256 != "" {
		image, err = db.One[catalogdb.Image](query.Where("sha256 = ?", wanted.Base.SHA256).Order("ordinal DESC"), nil)
	}
	if err != nil || image.ID == "" {
		return nil, err
	}
	return &wire.Download{ImageID: image.ID, Grant: sign(image, toDownload, time.Now().Add(grantLife).Unix())}, nil
}

// GrantUpload returns a signed, expiring permission to upload the file of one image, while it is being saved.
func GrantUpload(image catalogdb.Image) string {
	return sign(image, toUpload, time.Now().Add(grantLife).Unix())
}

// Redeem checks a download grant and returns its image.
func Redeem(query *gorm.DB, id, grant string) (catalogdb.Image, error) {
	return redeem(query, id, toDownload, grant)
}

// RedeemUpload checks an upload grant and returns its image.
func RedeemUpload(query *gorm.DB, id, grant string) (catalogdb.Image, error) {
	return redeem(saving(query), id, toUpload, grant)
}

func redeem(query *gorm.DB, id, purpose, grant string) (catalogdb.Image, error) {
	image, err := db.One[catalogdb.Image](query.Where("id = ?", id), errBadGrant)
	if err != nil {
		return image, err
	}
	expiryText, _, _ := strings.Cut(grant, ".")
	expiry, _ := strconv.ParseInt(expiryText, 10, 64)
	if time.Now().Unix() > expiry || !hmac.Equal([]byte(grant), []byte(sign(image, purpose, expiry))) {
		return catalogdb.Image{}, errBadGrant
	}
	return image, nil
}

func sign(image catalogdb.Image, purpose string, expiry int64) string {
	text := strconv.FormatInt(expiry, 10)
	mac := hmac.New(sha256.New, []byte(image.GrantKey))
	mac.Write([]byte(purpose + text))
	return text + "." + hex.EncodeToString(mac.Sum(nil))
}
