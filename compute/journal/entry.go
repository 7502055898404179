package journal

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Record is all that the agent knows of one server.
type Record struct {
	Version int `json:"version"`
	// Lane is the main lane, and Background has the others.
	Lane
	Background map[operation.Lane]Lane `json:"lanes,omitempty"`
	// Barrier is the generation of the latest task that cannot run beside background work. A background task of
	// an earlier generation is refused.
	Barrier int64   `json:"barrier,omitempty"`
	Copies  []Copy  `json:"copies,omitempty"`
	Layers  []Layer `json:"layers,omitempty"`
}

// Lane has the fence of a lane's latest task, and its outcome once it has ended.
type Lane struct {
	Fence   wire.Fence    `json:"fence"`
	Outcome *wire.Outcome `json:"outcome,omitempty"`
}

// LaneOf returns the state of any lane.
func (r Record) LaneOf(name operation.Lane) Lane {
	if name == operation.MainLane {
		return r.Lane
	}
	return r.Background[name]
}

// SetLane replaces the state of any lane.
func (r *Record) SetLane(name operation.Lane, lane Lane) {
	if name == operation.MainLane {
		r.Lane = lane
		return
	}
	if r.Background == nil {
		r.Background = map[operation.Lane]Lane{}
	}
	r.Background[name] = lane
}

// clone returns a record that can be changed without affecting what other goroutines have read.
func (r Record) clone() Record {
	r.Background, r.Copies, r.Layers = maps.Clone(r.Background), slices.Clone(r.Copies), slices.Clone(r.Layers)
	for i := range r.Copies {
		c := &r.Copies[i]
		c.Tops, c.Merged, c.Adopted.Disks = maps.Clone(c.Tops), maps.Clone(c.Merged), maps.Clone(c.Adopted.Disks)
		c.Snapshots = maps.Clone(c.Snapshots)
	}
	for i := range r.Layers {
		r.Layers[i].Holders = slices.Clone(r.Layers[i].Holders)
	}
	return r
}

// Entry is one server's record and its file.
type Entry struct {
	ServerID string

	journal *Journal
	mu      sync.Mutex
	file    durable.DoubleBufferedFile
	record  Record
}

// Record returns the present record, which the caller must not change.
func (e *Entry) Record() Record {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.record
}

// Update changes the record, and returns once the change is on disk. If it fails, nothing has changed. It
// refuses a change of role that is not allowed.
func (e *Entry) Update(change func(*Record)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	changed := e.record.clone()
	change(&changed)
	if err := checkRoles(e.record.Copies, changed.Copies); err != nil {
		return err
	}
	changed.updateCopyHolders()
	if err := e.write(changed, true); err != nil {
		return err
	}
	e.record = changed
	return nil
}

// UpdateWithoutFlush is for a change that can safely be lost in a power cut. The change stays in memory even
// if the write fails. It must not touch the copies.
func (e *Entry) UpdateWithoutFlush(change func(*Record)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record = e.record.clone()
	change(&e.record)
	return e.write(e.record, false)
}

func (e *Entry) write(r Record, flush bool) error {
	r.Version = version
	encoded, err := json.Marshal(r)
	if err == nil {
		err = e.file.Write(encoded, flush)
	}
	if errors.Is(err, syscall.ENOSPC) && os.Remove(e.journal.reservePath()) == nil {
		err = e.file.Write(encoded, flush)
	}
	if err != nil {
		return fault.Hide(fault.Unavailable, "the host cannot write its journal", err)
	}
	return nil
}
