package journal

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
)

// Copy is a server's hardware and disks, as one attempt at a build or a move made them.
type Copy struct {
	ID   string `json:"id"`
	Role Role   `json:"role"`
	// Volume means that it is a volume, or a snapshot of one, that lies outside any server. Its entry has the
	// volume's id, its one layer is the root disk's overlay, and it never has a domain.
	Volume bool `json:"volume,omitempty"`
	// Dir names its instance directory. A copy that is made in place shares the directory of the copy under it.
	Dir     string     `json:"dir"`
	Machine vm.Machine `json:"machine"`
	// Tops maps each disk to its top layer. While the guest is defined on this copy, the hypervisor's view is
	// newer. It is nil until the disks are made, and empty if all of them lie in Ceph.
	Tops map[string]string `json:"tops,omitzero"`
	// Snapshots maps the id of each of the server's snapshots to the top layers that its disks then had.
	Snapshots map[string]map[string]string `json:"snapshots,omitempty"`
	// LostTops names the layers that the running guest writes to without the hypervisor's daemon knowing it. A disk
	// that a retype has put into Ceph has "".
	LostTops map[string]string `json:"lost_tops,omitempty"`
	// Pivot is the commit that was last about to switch the guest down, until the hypervisor is known to have noticed.
	Pivot Pivot `json:"pivot,omitzero"`
	// Over names the layer of a snapshot that each arriving disk is put over.
	Over map[string]string `json:"over,omitempty"`
	// Point says what a standby holds. A copy keeps it when it is promoted, or is about to become a standby.
	Point Point `json:"point,omitzero"`
	// Restraints are what the agent must undo in the running guest, even after a crash of its own.
	Restraints Restraints `json:"restraints,omitzero"`
	// Unplugging names the disks, and the MAC addresses of the NICs, that the running guest was asked to release, and
	// did not. It may yet.
	Unplugging []string `json:"unplugging,omitempty"`
	// StaleConfigDrive means that the NICs have changed since the config drive was made.
	StaleConfigDrive bool `json:"stale_config_drive,omitempty"`
	// Retype is set while one of its volumes moves to another backend.
	Retype Retype `json:"retype,omitzero"`
	// Planned names the layers to put over another copy's, so that a second attempt makes the same files.
	Planned map[string]string `json:"planned,omitempty"`
	// Replaces names the copy under this one in a shared directory. This copy takes over that copy's auxiliary
	// files.
	Replaces string `json:"replaces,omitempty"`
	// OverStandby means that the copy under this one is a standby, or was one.
	OverStandby bool `json:"over_standby,omitempty"`
	// Adopted lists the files of a guest that Ferry did not make. They stay where they were.
	Adopted virt.AdoptedFiles `json:"adopted,omitzero"`
	// Borrowed means that the copy is built on another host's copy in a shared directory. This host deletes no
	// layer there.
	Borrowed bool `json:"borrowed,omitempty"`
	// StopBy is when a guest that was asked to shut down for a move has its power cut. Forced means that it was
	// cut.
	StopBy time.Time `json:"stop_by,omitzero"`
	Forced bool      `json:"forced,omitempty"`
	// Live means that the copy is one end of a live migration, so that its QEMU may be paused by that.
	Live bool `json:"live,omitempty"`
	// PauseForMove names a live migration for which the guest is to be paused early.
	PauseForMove int64 `json:"pause_for_move,omitempty"`
	// MayHaveRun is whether a guest has been started on it since it was made or last sealed.
	MayHaveRun bool `json:"may_have_run,omitempty"`
	// BootID is the host's boot in which it last ran.
	BootID string `json:"boot_id,omitempty"`
	// Rescue is the copy's rescue disk, from before that is made until the rescue is over. Rescued means that the
	// guest boots from it.
	Rescue  *vm.Rescue `json:"rescue,omitempty"`
	Rescued bool       `json:"rescued,omitempty"`
	// Ticket lets a source host send files for this copy, and is cleared once they have all arrived. Merged
	// counts the layers of each disk that have arrived.
	Ticket string         `json:"ticket,omitempty"`
	Merged map[string]int `json:"merged,omitempty"`
}

// Complete reports whether all of the copy's disks have been made or have arrived. A live migration's
// ticket outlasts the handover.
func (c Copy) Complete() bool {
	return (c.Ticket == "" || c.MayHaveRun || c.Role == Quarantined) && c.Tops != nil
}

// HasTPM reports whether the copy's machine has one.
func (c Copy) HasTPM() bool { return c.Machine.Hardware.TPM != vm.TPM{} }

// Seal keeps the copy from starting. One that never starts keeps its role.
func (c *Copy) Seal() {
	if c.Role != Quarantined && c.Role != Standby {
		c.Role = Sealed
	}
}

func (r Record) indexOf(copyID string) int {
	return slices.IndexFunc(r.Copies, func(c Copy) bool { return c.ID == copyID })
}

// Copies lists the server's copies, oldest first. The caller must not change them.
func (e *Entry) Copies() []Copy { return e.Record().Copies }

// FindCopy returns the zero Copy if there is none of that id.
func (e *Entry) FindCopy(id string) (_ Copy, found bool) {
	r := e.Record()
	if at := r.indexOf(id); at >= 0 {
		return r.Copies[at], true
	}
	return Copy{}, false
}

// RequireCopy is FindCopy for a copy that must exist.
func (e *Entry) RequireCopy(id string) (Copy, error) {
	c, found := e.FindCopy(id)
	if !found {
		return c, fmt.Errorf("this host has no copy %s of server %s", id, e.ServerID)
	}
	return c, nil
}

// OthersInDir lists the other copies in the directory of c.
func (e *Entry) OthersInDir(c Copy) []Copy {
	return slices.DeleteFunc(slices.Clone(e.Copies()), func(other Copy) bool {
		return other.ID == c.ID || other.Dir != c.Dir
	})
}

// AddCopy records a copy before any of its files exist, so that no file is ever left without a record. Its
// role defaults to Incoming, and its directory to one of its own. A copy that exists already is returned as
// it is.
func (e *Entry) AddCopy(c Copy) (Copy, error) {
	c.Role, c.Dir = cmp.Or(c.Role, Incoming), cmp.Or(c.Dir, e.ServerID+"."+c.ID)
	if !isFileName(c.ID) || !isFileName(c.Dir) {
		return c, fmt.Errorf("%q in %q cannot name a copy", c.ID, c.Dir)
	}
	if known, found := e.FindCopy(c.ID); found {
		return known, nil
	}
	defer e.journal.CopyAdded.Send()
	return c, e.Update(func(r *Record) { r.Copies = append(r.Copies, c) })
}

func isFileName(name string) bool {
	return filepath.IsLocal(name) && filepath.Base(name) == name && name != "."
}

// UpdateCopy changes the copy in the journal, and then sets c to the result.
func (e *Entry) UpdateCopy(c *Copy, change func(*Copy)) error {
	changed := *c
	err := e.Update(func(r *Record) {
		if at := r.indexOf(c.ID); at >= 0 {
			change(&r.Copies[at])
			changed = r.Copies[at]
		}
	})
	if err == nil {
		*c = changed
	}
	return err
}

// RemoveCopy deletes a copy's record. Its files must be gone.
func (e *Entry) RemoveCopy(id string) error {
	return e.Update(func(r *Record) {
		r.Copies = slices.DeleteFunc(r.Copies, func(c Copy) bool { return c.ID == id })
	})
}

// Restraints are the ways in which the agent holds a running guest back for a while.
type Restraints struct {
	Frozen   bool `json:"frozen,omitempty"`
	Paused   bool `json:"paused,omitempty"`
	Exported bool `json:"exported,omitempty"`
}

// Point is a point in the history of a guest's disks.
type Point struct {
	// At is an instant whose writes the disks all have. It is zero for a standby that is not whole yet.
	At time.Time `json:"at,omitzero"`
	// Checkpoint marks, on the guest's host, at least all that has changed since.
	Checkpoint string `json:"checkpoint,omitempty"`
}

// Retype is the move of a copy's volume to another backend. The guest has been switched once Machine has To.
type Retype struct {
	Disk string    `json:"disk"`
	To   vm.Volume `json:"to"`
	// Copied means that a stopped guest's disk has been copied whole.
	Copied bool `json:"copied,omitempty"`
	// Paused means that the guest is paused for the switch, and must not run until the outcome is recorded.
	Paused bool `json:"paused,omitempty"`
}

// Pivot names a disk's top layer, and the lower one that a commit has brought level with it.
type Pivot struct {
	From string `json:"from"`
	To   string `json:"to"`
}
