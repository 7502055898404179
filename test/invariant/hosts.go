package invariant

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

// hosts compares each host's domains and files with the database.
func (c *check) hosts() error {
	// needed holds the files of the copies that should exist, and present the domains that do.
	needed, present := map[string]bool{}, map[string]bool{}
	for _, host := range c.Hosts {
		guests, err := host.Hypervisor.List(c.ctx)
		if err != nil {
			return err
		}
		for _, guest := range guests {
			present[host.Host+guest.ID] = true
			if guest.Copy != "" && c.domainIsExpected(host, guest) {
				c.disksAreWhole(host, guest, needed)
				c.guestHasItsVolumes(host, guest)
				c.guestHasItsPorts(host, guest)
			}
		}
		c.ownCopiesAreWhole(host, needed)
	}
	for _, r := range c.records {
		for _, host := range []string{r.Host, r.kept().Source} {
			if r.placed() && host != "" && !present[host+r.ID] {
				c.fail("lost data: %s has no domain on %s", r.ID, host)
			}
		}
	}
	for _, host := range c.Hosts {
		if err := c.nothingIsLeft(host, needed); err != nil {
			return err
		}
	}
	return nil
}

func (c *check) domainIsExpected(host Host, guest virt.Guest) bool {
	r := c.records[guest.ID]
	switch {
	case r != nil && r.placed() && r.Host == host.Host && r.Copy == guest.Copy:
		if guest.Running != r.Running {
			c.fail("power: %s is shown as %s, but running is %t on %s", r.ID, r.Status(), guest.Running, host.Host)
		}
		// Until a live resize is decided, the guest may have anything that its claim covers.
		claim := r.claims[host.Host]
		if guest.Running && guest.Size != vm.ComputeOf(r.Flavor) &&
			(!r.undecided().IsLiveResize() || !guest.Size.Within(vm.Compute{VCPUs: claim.VCPUs, RAMMiB: claim.RAMMiB})) {
			c.fail("size: %s of flavor %s runs with %s", r.ID, r.Flavor.Name, guest.Size)
		}
	case r != nil && r.kept().Source == host.Host && r.kept().OldCopy == guest.Copy:
		if guest.Running {
			c.fail("two running copies: the old copy of %s runs on %s", r.ID, host.Host)
		}
	default:
		c.fail("leftover: a domain of %s on %s, on copy %s", guest.ID, host.Host, guest.Copy)
		return false
	}
	return true
}

// disksAreWhole follows each disk's backing chain down to its overlay, and marks its files as needed.
func (c *check) disksAreWhole(host Host, guest virt.Guest, needed map[string]bool) {
	r := c.records[guest.ID]
	needed[filepath.Join(host.instances(), guest.ID+"."+guest.Copy)] = true // an adopted guest's disks lie elsewhere
	held := c.snapshotsAreWhole(host, guest)
	maps.Copy(needed, held)
	for _, path := range guest.Files {
		needed[filepath.Dir(path)], needed[path] = true, true
		for depth := 0; strings.HasSuffix(path, ".qcow2") && !held[path]; depth++ {
			header, err := host.Disks.Header(path)
			if err != nil {
				c.fail("lost data: %s on %s: %v", r.ID, host.Host, err)
			}
			if depth == 1 && r.kept().ID == 0 && !c.aMergeFailed(r) {
				c.fail("leftover: %s on %s has more than one layer", r.ID, host.Host)
			}
			needed[path], path = true, header.Backing
		}
	}
}

// aMergeFailed reports whether a merge or an undo has failed for the server. Nothing else excuses a disk that
// keeps several layers.
func (c *check) aMergeFailed(r *record) bool {
	failed, _ := db.Exists[operationdb.Step](c.DB.Read(c.ctx).
		Where("operation_id IN (SELECT id FROM operations WHERE subject = ?) AND error IS NOT NULL AND (name = 'merge' OR undoing)",
			r.ID),
	)
	return failed || c.aSnapshotIsUnmerged(r)
}

func (c *check) nothingIsLeft(host Host, needed map[string]bool) error {
	left, _ := filepath.Glob(filepath.Join(host.StatePath, "bases", "*.part*"))
	reservations, _ := filepath.Glob(filepath.Join(host.StatePath, "*", "*"+space.Suffix))
	left = append(left, reservations...)
	dirs, err := filepath.Glob(filepath.Join(host.instances(), "*"))
	for _, dir := range dirs {
		files, _ := filepath.Glob(filepath.Join(dir, "*"))
		serverID, _, _ := strings.Cut(filepath.Base(dir), ".")
		r := c.records[serverID]
		if r != nil && dir == r.standbyDir {
			continue // Its files change with every round.
		}
		if !needed[dir] && (r == nil || !slices.ContainsFunc(r.operations, quarantines)) {
			left = append(left, dir)
		}
		for _, file := range files {
			unused := needed[dir] && !needed[file] && layers.IsDisk(filepath.Base(file))
			if unused && r.standby.Copy != "" && layers.IsScratch(filepath.Base(file)) {
				continue
			} else if unused && !r.ownsAuxFile(file) && !c.aSnapshotIsUnmerged(r) {
				left = append(left, file)
			}
		}
	}
	for _, path := range left {
		c.fail("leftover: %s on %s", path, host.Host)
	}
	return err
}

// ownsAuxFile reports whether a path is an auxiliary file of a copy that should exist.
func (r *record) ownsAuxFile(path string) bool {
	if strings.HasPrefix(filepath.Base(path), layers.Rescue+".") && r.VMState != cloud.Rescued {
		return false
	}
	return slices.ContainsFunc([]string{r.Copy, r.kept().OldCopy}, func(copyID string) bool {
		return strings.HasSuffix(path, "."+copyID+".img")
	})
}

func (h Host) instances() string {
	return cmp.Or(h.InstancesPath, filepath.Join(h.StatePath, "instances"))
}
