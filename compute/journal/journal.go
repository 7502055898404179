// Package journal is an agent's durable record of each server on its host: the latest task in each lane, the
// copies, and the layers of their disks. Not for import by other programs.
package journal

import (
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/wakeup"
)

const (
	// reserveBytes is the size of a file that is deleted when the disk is full. That makes room to journal the
	// task which would free some space.
	reserveBytes = 256 << 10
	// tombstoneLife is how long the record of a server that has left is kept, so that late tasks are refused.
	// It is far longer than any message lives.
	tombstoneLife = 30 * 24 * time.Hour
)

// Journal keeps one file for each server.
type Journal struct {
	// CopyAdded is signalled whenever any server gets a new copy.
	CopyAdded wakeup.Signal

	dir     string
	mu      sync.Mutex
	entries map[string]*Entry
}

// Open reads every record. It fails on one that it cannot read, because without that record the agent might
// start a sealed copy.
func Open(dir string) (*Journal, error) {
	j := &Journal{CopyAdded: wakeup.New(), dir: dir, entries: map[string]*Entry{}}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	_ = os.WriteFile(j.reservePath(), make([]byte, reserveBytes), 0o600) // The disk may be full already.
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		if strings.HasPrefix(file.Name(), ".") { // A crash cut this write short, before it replaced the record.
			_ = os.Remove(path)
			continue
		}
		serverID, isRecord := strings.CutSuffix(file.Name(), ".json")
		if !isRecord {
			continue
		}
		entry := j.Entry(serverID)
		if err := entry.read(); err != nil {
			return nil, err
		}
		info, err := file.Info()
		expired := err == nil && len(entry.record.Copies) == 0 && time.Since(info.ModTime()) > tombstoneLife
		if expired && os.Remove(path) == nil {
			delete(j.entries, serverID)
		}
	}
	return j, nil
}

func (j *Journal) reservePath() string { return filepath.Join(j.dir, "reserve") }

// Entry returns a server's entry. The entry is empty if the host does not know the server.
func (j *Journal) Entry(serverID string) *Entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	entry, known := j.entries[serverID]
	if !known {
		entry = &Entry{
			ServerID: serverID, journal: j, file: durable.DoubleBufferedFile{Path: filepath.Join(j.dir, serverID+".json")},
		}
		j.entries[serverID] = entry
	}
	return entry
}

// Entries returns all entries, in no order.
func (j *Journal) Entries() []*Entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Collect(maps.Values(j.entries))
}

// Copies yields every copy on the host, with its server's id.
func (j *Journal) Copies() iter.Seq2[string, Copy] {
	return func(yield func(string, Copy) bool) {
		for _, entry := range j.Entries() {
			for _, c := range entry.Copies() {
				if !yield(entry.ServerID, c) {
					return
				}
			}
		}
	}
}
