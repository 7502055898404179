// Package fencedb owns the tables of fences and of the checks of fence devices. Not for import by other programs.
package fencedb

import (
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
)

// State is how far a fence has come.
type State string

// The states of a fence. Only Off is proof.
const (
	Running State = "running"
	Off     State = "off"
	Failed  State = "failed"
	Ended   State = "ended"
)

// Ending is why a proof has stopped counting. The values are stored.
type Ending string

// The ways in which a proof ends.
const (
	Returned  Ending = "returned"  // the host's agent was heard from
	Withdrawn Ending = "withdrawn" // an operator has undone the force-down, removed the host, or restored the database
	Replaced  Ending = "replaced"  // a later fence is the proof
)

// Fence is one attempt to power a host off.
type Fence struct {
	ID              int64
	Host            string
	AskedBy, Reason string
	RequestID       string
	OperationID     int64
	// Devices names the devices that have confirmed the fence.
	Devices []string     `gorm:"serializer:json"`
	Problem *fault.Error `gorm:"serializer:json"`
	// ForcedDown means that the host is forced down only on this fence's word, and not on an operator's.
	ForcedDown bool
	EndedBy    Ending
	CreatedAt  time.Time
	// The fence is proof from OffAt until EndedAt.
	OffAt, EndedAt *time.Time
	// UnderWay is not stored. It is computed by the query that Query starts.
	UnderWay bool `gorm:"->"`
}

// Query starts a query for fences.
func Query(tx *gorm.DB) *gorm.DB {
	return tx.Model(&Fence{}).Select("*, EXISTS (SELECT 1 FROM operations "+
		"WHERE operations.id = fences.operation_id AND state IN ?) AS under_way", operationdb.Unfinished)
}

// State is derived from the fence's operation, so that one which was abandoned counts as failed.
func (f *Fence) State() State {
	switch {
	case f.EndedAt != nil:
		return Ended
	case f.OffAt != nil:
		return Off
	case f.UnderWay:
		return Running
	}
	return Failed
}

// Failure says why a fence has failed, and is nil in any other state.
func (f *Fence) Failure() *fault.Error {
	if f.State() != Failed {
		return nil
	} else if f.Problem == nil {
		return fault.New(fault.Internal, "its operation was abandoned")
	}
	return f.Problem
}

// Get finds a fence by its id.
func Get(read *gorm.DB, id int64) (Fence, error) {
	return db.One[Fence](Query(read).Where("id = ?", id), fault.New(fault.NotFound, "Fence %d could not be found.", id))
}

// Latest returns a host's newest fence, or the zero Fence.
func Latest(read *gorm.DB, host string) (Fence, error) {
	return db.One[Fence](Query(read).Where("host = ?", host).Order("id DESC"), nil)
}

// RecordProof makes a fence the proof that its host is off. It forces the host down and ends its last
// heartbeat, so that nothing has to wait for that to expire. The caller must have locked the host's row.
func RecordProof(tx *gorm.DB, host *hostdb.Host, id int64, devices []string) error {
	if err := EndProof(tx, host, Replaced); err != nil {
		return err
	}
	fence := Fence{ID: id, Devices: devices, ForcedDown: !host.ForcedDown, OffAt: new(db.Now())}
	host.FenceID, host.ForcedDown, host.AliveUntil, host.Alive = id, true, 0, false
	return errors.Join(db.Update(tx, &fence, "devices", "forced_down", "off_at"),
		db.Update(tx, host, "fence_id", "forced_down", "alive_until"), hostdb.NoteChange(tx, host.Name))
}

// EndProof ends a host's proof, if it has one, and with it a force-down that rests on the proof alone. A host
// that was left forced down would pass for powered off when it is next cut off. The caller must have locked
// the host's row.
func EndProof(tx *gorm.DB, host *hostdb.Host, why Ending) error {
	if host.FenceID == 0 {
		return nil
	}
	fence, err := Get(tx, host.FenceID)
	if err != nil {
		return err
	}
	fence.EndedAt, fence.EndedBy = new(db.Now()), why
	host.FenceID, host.ForcedDown = 0, host.ForcedDown && !fence.ForcedDown
	return errors.Join(db.Update(tx, &fence, "ended_at", "ended_by"),
		db.Update(tx, host, "fence_id", "forced_down"), hostdb.NoteChange(tx, host.Name))
}

// KeepForcedDown records that an operator has forced a fenced host down too, which outlasts the proof.
func KeepForcedDown(tx *gorm.DB, host *hostdb.Host) error {
	return tx.Model(&Fence{}).Where("id = ?", host.FenceID).Update("forced_down", false).Error
}
