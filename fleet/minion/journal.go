package minion

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/durable"
)

const (
	journalVersion = 1
	// keepAfterExpiry is how long a job stays in the journal after its order has expired. It keeps the job from
	// running again if the master's clock is set back.
	keepAfterExpiry = time.Hour
	// minCompaction is how much the file grows, at least, before it is rewritten.
	minCompaction = 256 << 10
)

// entry is all that is kept of a job. A line of the journal is one entry, and replaces that job's earlier
// ones.
type entry struct {
	Version  int          `json:"version"`
	Job      protocol.Job `json:"job"`
	Expires  time.Time    `json:"expires"`
	Function string       `json:"function"`
	BootID   string       `json:"boot_id"`
	// RestartsMinion means that the job has done its work if the minion starts again.
	RestartsMinion bool `json:"restarts_minion,omitempty"`
	// Outcome is set from the end of the job until the master has stored it.
	Outcome      *execution.Outcome `json:"outcome,omitempty"`
	Acknowledged bool               `json:"acknowledged,omitempty"`
}

// journal makes sure that a job starts at most once, and that its result survives a restart of the minion. It
// appends to its file, because that costs one flush where replacing a file costs two.
type journal struct {
	path string

	mu      sync.Mutex
	entries map[string]entry
	// size is the length of the file's complete lines. compacted is what size was after the last rewrite.
	size, compacted int64
	// torn means that the file ends in a partial line, which must be cut off before another line is added.
	torn bool
}

func openJournal(path string) (*journal, error) {
	j := &journal{path: path, entries: map[string]entry{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return j, durable.WriteFile(path, nil, 0o600)
	} else if err != nil {
		return nil, err
	}
	lines := slices.Collect(bytes.Lines(data))
	for i, line := range lines {
		var e entry
		err := json.Unmarshal(line, &e)
		// A power cut may leave the last line incomplete. It is safe to drop, because nothing is done about an
		// entry until it is on disk.
		if i == len(lines)-1 && (err != nil || !bytes.HasSuffix(line, []byte("\n"))) {
			j.torn = true
			break
		}
		if e.Version > journalVersion {
			return nil, fmt.Errorf("%s has version %d and this release knows only %d: upgrade Ferry",
				path, e.Version, journalVersion)
		} else if err != nil {
			return nil, fmt.Errorf("%s:%d is damaged (%w); once no job is under way for this minion, delete the file",
				path, i+1, err)
		}
		j.entries[e.Job.ID] = e
		j.size += int64(len(line))
	}
	return j, nil
}

// reserve adds a job in memory, and reports whether it was new.
func (j *journal) reserve(e entry) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, known := j.entries[e.Job.ID]; known {
		return false
	}
	j.entries[e.Job.ID] = e
	return true
}

// unfinished lists the jobs whose results the master has not stored.
func (j *journal) unfinished() []entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(j.entries)), func(e entry) bool { return e.Acknowledged })
}

func (e entry) line() ([]byte, error) {
	e.Version = journalVersion
	var line bytes.Buffer
	err := json.NewEncoder(&line).Encode(e)
	return line.Bytes(), err
}

// put returns once the entry is on disk. The entry stays in memory even if the write fails.
func (j *journal) put(e entry) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries[e.Job.ID] = e
	line, err := e.line()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(j.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if j.torn {
		if err := file.Truncate(j.size); err != nil {
			return err
		}
	}
	_, err = file.WriteAt(line, j.size)
	err = cmp.Or(err, unix.Fdatasync(int(file.Fd())))
	j.torn = err != nil
	if !j.torn {
		j.size += int64(len(line))
	}
	return err
}

// compact rewrites the file once it has doubled in size. That drops the results which the master has stored,
// and the acknowledged jobs whose orders expired more than keepAfterExpiry ago.
func (j *journal) compact(masterTime time.Time) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.torn || j.size < 2*j.compacted+minCompaction {
		return nil
	}
	maps.DeleteFunc(j.entries, func(_ string, e entry) bool {
		return e.Acknowledged && masterTime.Sub(e.Expires) > keepAfterExpiry
	})
	var data []byte
	for _, e := range j.entries {
		line, err := e.line()
		if err != nil {
			return err
		}
		data = append(data, line...)
	}
	err := durable.WriteFile(j.path, data, 0o600)
	// The size is read back, because the file may have been replaced even if the write reported an error.
	info, statErr := os.Stat(j.path)
	if statErr == nil {
		j.size, j.compacted = info.Size(), info.Size()
	}
	return cmp.Or(err, statErr)
}
