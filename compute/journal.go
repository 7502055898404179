package compute

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

const (
	// Version 2 has the fields of version 1, but a disk's overlay may be any of its layers.
	journalVersion = 2
	// reserveBytes are set aside so that a full disk cannot keep out the task that would free it.
	reserveBytes = 256 << 10
	// tombstoneLife is far longer than any message lives.
	tombstoneLife = 30 * 24 * time.Hour
)

// record is all that the agent knows of one server. It outlasts the server by tombstoneLife, to refuse late tasks.
type record struct {
	Version int `json:"version"`
	// Fence is the latest task's, and Outcome how it ended; nil while it has not.
	Fence   wire.Fence    `json:"fence"`
	Outcome *wire.Outcome `json:"outcome,omitempty"`
	Copies  []diskCopy    `json:"copies,omitempty"`
}

// diskCopy is a server's hardware and disks as one attempt at a build or a move made them.
type diskCopy struct {
	ID string `json:"id"`
	// Dir names its instance directory. A copy made in place shares that of the copy under it.
	Dir     string     `json:"dir"`
	Machine vm.Machine `json:"machine"`
	// Tops names each disk's top layer. While the guest is defined on this copy, the hypervisor knows better.
	Tops map[string]string `json:"tops,omitempty"`
	// Planned names the layers to lay over another copy's, so that a second attempt makes the same files.
	Planned map[string]string `json:"planned,omitempty"`
	// Replaces names the copy under it in a directory that they share, whose attachments it takes over.
	Replaces string `json:"replaces,omitempty"`
	// Adopted holds the files of a guest that Ferry did not make, which stay where they were.
	Adopted virt.AdoptedFiles `json:"adopted,omitzero"`
	// Borrowed means that it stands on another host's copy in a shared directory, in which this host deletes nothing.
	Borrowed bool `json:"borrowed,omitempty"`
	// Sealed forbids starting it: another copy may be running.
	Sealed bool `json:"sealed,omitempty"`
	// Quarantined means that it is sealed for good, and kept because it may have writes that the guest lacks.
	Quarantined bool `json:"quarantined,omitempty"`
	// StopBy is when a guest that was asked to leave has its power cut, and Forced that it had.
	StopBy time.Time `json:"stop_by,omitzero"`
	Forced bool      `json:"forced,omitempty"`
	// MayHaveRun is whether a guest has been started on it since it was made or last sealed.
	MayHaveRun bool `json:"may_have_run,omitempty"`
	// BootID is the host's boot in which it last ran.
	BootID string `json:"boot_id,omitempty"`
	// Ticket is set while it is arriving; Merged counts each disk's layers that have.
	Ticket string         `json:"ticket,omitempty"`
	Merged map[string]int `json:"merged,omitempty"`
}

func (c diskCopy) arriving() bool { return c.Ticket != "" || c.Tops == nil }

func (r record) find(id string) int {
	return slices.IndexFunc(r.Copies, func(c diskCopy) bool { return c.ID == id })
}

// clone lets a record be changed without changing what others have read.
func (r record) clone() record {
	r.Copies = slices.Clone(r.Copies)
	for i := range r.Copies {
		c := &r.Copies[i]
		c.Tops, c.Merged, c.Adopted.Disks = maps.Clone(c.Tops), maps.Clone(c.Merged), maps.Clone(c.Adopted.Disks)
	}
	return r
}

// journal keeps one file for each server. The writes for one server must not overlap.
type journal struct {
	dir string
	// files maps servers to their *durable.Twin.
	files sync.Map
}

func openJournal(dir string) (*journal, error) {
	j := &journal{dir: dir}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	_ = os.WriteFile(j.reserve(), make([]byte, reserveBytes), 0o600) // the disk may be full already
	return j, nil
}

func (j *journal) reserve() string { return filepath.Join(j.dir, "reserve") }

func (j *journal) file(serverID string) *durable.Twin {
	file, _ := j.files.LoadOrStore(serverID, &durable.Twin{Path: filepath.Join(j.dir, serverID+".json")})
	return file.(*durable.Twin)
}

func (j *journal) write(serverID string, r record, flush bool) error {
	r.Version = journalVersion
	encoded, err := json.Marshal(r)
	if err == nil {
		err = j.file(serverID).Write(encoded, flush)
	}
	if errors.Is(err, syscall.ENOSPC) && os.Remove(j.reserve()) == nil {
		err = j.file(serverID).Write(encoded, flush)
	}
	if err != nil {
		return fault.Hide(fault.Unavailable, "the host cannot write its journal", err)
	}
	return nil
}

// readAll fails on a record that it cannot read: without it the agent might start a sealed copy.
func (j *journal) readAll() (map[string]record, error) {
	entries, err := os.ReadDir(j.dir)
	if err != nil {
		return nil, err
	}
	records := map[string]record{}
	for _, entry := range entries {
		id, isRecord := strings.CutSuffix(entry.Name(), ".json")
		path := filepath.Join(j.dir, entry.Name())
		if strings.HasPrefix(id, ".") { // a write that a crash cut short, before it replaced the record
			_ = os.Remove(path)
			continue
		} else if !isRecord {
			continue
		}
		r, err := j.read(id)
		if err != nil {
			return nil, err
		}
		if info, err := entry.Info(); err == nil && len(r.Copies) == 0 && time.Since(info.ModTime()) > tombstoneLife && os.Remove(path) == nil {
			j.files.Delete(id)
		} else {
			records[id] = r
		}
	}
	return records, nil
}

func (j *journal) read(serverID string) (r record, err error) {
	file := j.file(serverID)
	encoded, err := file.Read()
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(encoded, &r); r.Version < 1 || r.Version > journalVersion {
		return r, fmt.Errorf("%s has journal version %d, and this release knows only 1 to %d", file.Path, r.Version, journalVersion)
	} else if err != nil {
		return r, fmt.Errorf("%s: %w", file.Path, err)
	}
	return r, nil
}
