// Package standbydb owns the tables of protected servers and their standbys. Whoever adds, holds or drops a
// standby must have locked its server's row. Not for import by other programs.
package standbydb

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// State says whether a standby is wanted. The values are stored.
type State string

// A server has at most one standby that is Kept. The row of a Dropped one stays until its host has deleted it.
const (
	Kept    State = "kept"
	Dropped State = "dropped"
)

// Standby is a copy of a server's disks on another host.
type Standby struct {
	ServerID string `gorm:"primaryKey"`
	Host     string `gorm:"primaryKey"`
	// Copy is the standby's id.
	Copy  string `gorm:"primaryKey"`
	State State
	Base  cloud.Base `gorm:"serializer:json"`
	// Secret is what Ticket is made from.
	Secret string
	// Swapped and SwappedAt are as in wire.Standby.
	Swapped   bool
	SwappedAt *time.Time
	// HeldBy is the last operation that has held it. The hold ends with that operation.
	HeldBy int64
	// Leaving means that its host is drained. Spoiled says why only a new standby will do.
	Leaving bool
	Spoiled string
	// TroubledSince is the value of db.Clock since which its host has been down or has refused it, or 0.
	TroubledSince int64

	// Present means that its host reports it. Admits is the guest's copy for which that host has a ticket.
	Present              bool
	Admits               string
	Address, Fingerprint string
	HostProblem          *fault.Error `gorm:"serializer:json"`

	// Instant is the latest instant that it is known to hold, or nil if it is not whole. InstantClock is the value
	// of db.Clock at that instant. The standby itself may be a round ahead.
	Instant      *time.Time
	InstantClock int64
	// Disks names the disks that its host says it has.
	Disks []string `gorm:"serializer:json"`
	// Sender is the guest's copy whose host last reported on it, at ReportClock. The rest is as in that report.
	Sender                           string
	ReportClock                      int64
	BytesSent, BytesDone, BytesTotal int64
	Resync                           string
	ResyncAt                         *time.Time
	Problem                          *fault.Error `gorm:"serializer:json"`

	CreatedAt time.Time
}

// TableName implements GORM's Tabler.
func (Standby) TableName() string { return "standbys" }

// Ref names the standby in a message.
func (s *Standby) Ref() wire.StandbyRef {
	return wire.StandbyRef{ServerID: s.ServerID, Standby: s.Copy}
}

// Ticket admits one copy of the guest. So it changes in the very transaction that makes another copy the guest.
func (s *Standby) Ticket(guestCopy string) string {
	mac := hmac.New(sha256.New, []byte(s.Secret))
	mac.Write([]byte(guestCopy))
	return hex.EncodeToString(mac.Sum(nil))
}

// Lag is the age of Instant at a value of db.Clock.
func (s *Standby) Lag(clock int64) time.Duration {
	return time.Duration(max(clock-s.InstantClock, 0)) * time.Millisecond
}

// Serves reports whether the standby is on the server's base, and on another host.
func (s *Standby) Serves(server *serverdb.Server) bool {
	return s.Base == server.Image.Base && server.Host != "" && s.Host != server.Host
}

// Clock reads db.Clock.
func Clock(query *gorm.DB) (clock int64, err error) {
	err = query.Raw("SELECT " + db.Clock(query)).Scan(&clock).Error
	return clock, err
}

// Of returns a server's standby, whole or not. Its Copy is "" if there is none.
func Of(query *gorm.DB, serverID string) (Standby, error) {
	return db.One[Standby](query.Where("server_id = ? AND state = ?", serverID, Kept), nil)
}

// Whole returns the standby from which the server could be started. Its Copy is "" if there is none. Only
// wire.DescribeStandby gives its exact instant.
func Whole(query *gorm.DB, server *serverdb.Server) (Standby, error) {
	standby, err := Of(query, server.ID)
	if err != nil || standby.Instant == nil || !standby.Serves(server) {
		return Standby{}, err
	}
	return standby, nil
}

// Hold keeps a standby as it is while an operation holds its server: it is not written, dropped or replaced. It
// fails with db.ErrNoRow if the standby has been dropped.
func Hold(tx *gorm.DB, ref wire.StandbyRef, operationID int64) error {
	return db.Update(tx.Where("server_id = ? AND copy = ? AND state = ?", ref.ServerID, ref.Standby, Kept),
		&Standby{HeldBy: operationID}, "held_by")
}

// Drop gives up a server's standby, if it has one, and releases its claim. Call it too when a promotion or a
// move has used the standby up. A server that is protected gets a new one later.
func Drop(tx *gorm.DB, serverID string) error {
	standby, err := Of(tx, serverID)
	if err != nil || standby.Copy == "" {
		return err
	}
	standby.State = Dropped
	return errors.Join(db.Update(tx, &standby, "state"),
		tx.Model(&Protection{ServerID: serverID}).Select("comparison").Updates(&Protection{}).Error,
		ledger.Set(tx, ledger.Claim{ServerID: serverID, Host: standby.Host, Purpose: ledger.Standby}))
}

// New describes a standby that has yet to be made.
func New(server *serverdb.Server, host string) Standby {
	return Standby{
		ServerID: server.ID, Host: host, Copy: "s" + strings.ToLower(rand.Text()[:10]), State: Kept,
		Base: server.Image.Base, Secret: rand.Text(),
	}
}

// ForgetHost prepares the removal of a host. It refuses one that keeps a standby, which would be lost unnoticed.
func ForgetHost(tx *gorm.DB, host string) error {
	kept, err := db.All[Standby](tx.Select("server_id").Where("host = ? AND state = ?", host, Kept).Order("server_id"))
	if err != nil {
		return err
	} else if len(kept) > 0 {
		return fault.New(fault.Conflict,
			"Host %s keeps %s, such as that of server %s. Drain the host or force it down, and they are rebuilt "+
				"elsewhere. `ferry server show` says why one is not, and `ferry server unprotect` gives it up.",
			host, english.Plural(len(kept), "standby", "standbys"), kept[0].ServerID)
	}
	return tx.Where("host = ?", host).Delete(&Standby{}).Error
}
