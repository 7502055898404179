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
	return &wire.Download{ImageID: image.ID, Grant: sign(image, time.Now().Add(grantLife).Unix())}, nil
}

// Redeem checks a download grant and returns its image.
func Redeem(query *gorm.DB, id, grant string) (catalogdb.Image, error) {
	refused := fault.New(fault.NotFound, "The download grant is wrong or has expired, or the image is gone.")
	image, err := db.One[catalogdb.Image](query.Where("id = ?", id), refused)
	if err != nil {
		return image, err
	}
	expiryText, _, _ := strings.Cut(grant, ".")
	expiry, _ := strconv.ParseInt(expiryText, 10, 64)
	if time.Now().Unix() > expiry || !hmac.Equal([]byte(grant), []byte(sign(image, expiry))) {
		return catalogdb.Image{}, refused
	}
	return image, nil
}

func sign(image catalogdb.Image, expiry int64) string {
	text := strconv.FormatInt(expiry, 10)
	mac := hmac.New(sha256.New, []byte(image.GrantKey))
	mac.Write([]byte(text))
	return text + "." + hex.EncodeToString(mac.Sum(nil))
}
