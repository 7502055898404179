package invariant

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/virt/sim"
)

// quarantines reports whether an operation may leave a quarantined disk.
func quarantines(op operationdb.Operation) bool {
	return hostWasForcedDown(op) || op.Kind == operation.Evacuate.Kind ||
		op.Action == cloud.ActionRevert && keepsNew(op)
}

func keepsNew(revert operationdb.Operation) bool {
	return strings.Contains(revert.Data, `"keep_new":true`)
}

// choseToRevert reports whether a start on an old copy is part of a revert that was asked to drop the newer
// copy's writes.
func (r *record) choseToRevert(e Event) bool {
	return slices.ContainsFunc(r.moves, func(m serverdb.Move) bool { return m.OldCopy == e.Copy }) &&
		slices.ContainsFunc(r.operations, func(op operationdb.Operation) bool {
			return op.Kind == operation.Revert.Kind && !keepsNew(op) && underWay(op, e.At)
		})
}

// requireQuarantine is called when a guest starts without the writes of the copy that it left. It checks that
// those writes still exist in another of the server's directories, unless a later repair may have discarded
// them.
func (c *check) requireQuarantine(r *record, left Event, writes int, at time.Time) {
	discarded := slices.ContainsFunc(r.operations, func(op operationdb.Operation) bool {
		return op.Action == cloud.ActionRepair && op.CreatedAt.After(at)
	})
	// A root disk in Ceph is the same for every copy, and so loses nothing.
	inCeph := slices.ContainsFunc(c.volumes, func(v volumedb.Volume) bool {
		return v.ServerID == r.ID && v.Disk == vm.RootDisk && !v.IsLocal()
	})
	if !r.placed() || discarded || inCeph {
		return
	}
	var own string
	var layers []string
	for _, host := range c.Hosts {
		guest, _ := host.Hypervisor.Inspect(c.ctx, r.ID)
		if host.Host == r.Host && len(guest.Files) > 0 {
			own = filepath.Dir(guest.Files[0])
		}
		found, _ := filepath.Glob(filepath.Join(host.instances(), r.ID+".*", "root*.qcow2"))
		layers = append(layers, found...)
	}
	holdsThem := func(layer string) bool {
		has := sim.Writes(layer)
		return filepath.Dir(layer) != own && (has >= writes || has == Unknown)
	}
	if !slices.ContainsFunc(layers, holdsThem) {
		c.fail("lost data: nobody chose to drop the %d writes of copy %s of %s on %s, and no quarantine has them",
			writes, left.Copy, r.ID, left.Host)
	}
}
