package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"
)

const powerLog = "power.log"

// PowerEvent is a start or a stop of a guest. The log of these events shows a test what happened between two
// of its polls.
type PowerEvent struct {
	At             time.Time
	ServerID, Copy string
	On             bool
	// Writes counts the blocks on the root disk at the start or the stop. It is -1 if the disk is unreadable.
	Writes int
}

func (h *hypervisor) logPower(d *domain) error {
	disk, err := view(d.Definition.Disks[0].Path)
	event := PowerEvent{
		At: time.Now(), ServerID: d.Definition.ID, Copy: d.Definition.Copy, On: d.executes(), Writes: len(disk.Blocks),
	}
	if err != nil { // a guest whose disk is gone can still be stopped
		event.Writes = -1
	} else if event.On {
		// The block that this boot has just written does not count.
		event.Writes--
	}
	file, err := os.OpenFile(filepath.Join(h.dir, powerLog), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(event), file.Close())
}

// Writes counts the blocks that a guest would see through a layer. It returns -1 if the layer cannot be read
// as a simulated one.
func Writes(top string) int {
	disk, err := view(top)
	if err != nil {
		return -1
	}
	return len(disk.Blocks)
}

// PowerEvents reads the log of the host that has the given state path.
func PowerEvents(statePath string) (events []PowerEvent, err error) {
	log, err := os.ReadFile(filepath.Join(statePath, "sim", powerLog))
	for line := range bytes.Lines(log) {
		var event PowerEvent
		if json.Unmarshal(line, &event) == nil { // a full disk may have cut the line short
			events = append(events, event)
		}
	}
	return events, ignoreMissing(err)
}

// ResumeAfterIOError has nothing to do: a simulated guest that cannot write fails at once.
func (*hypervisor) ResumeAfterIOError(context.Context) error { return nil }
