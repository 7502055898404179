package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
)

func (h *hypervisor) readDisks(ctx context.Context, id string) (disks []libvirtxml.DomainDisk, err error) {
	err = h.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		parsed, err := readDomain(conn, domain)
		if err == nil {
			disks = parsed.Devices.Disks
		}
		return err
	})
	return disks, err
}

// SnapshotDisks takes an external disk-only snapshot. libvirt keeps no metadata of it, and only points the
// domain at the new files.
func (h *hypervisor) SnapshotDisks(ctx context.Context, id string, layers map[string]string) error {
	disks, err := h.readDisks(ctx, id)
	if err != nil {
		return err
	}
	snapshot := libvirtxml.DomainSnapshot{Disks: &libvirtxml.DomainSnapshotDisks{}}
	var lower []virt.File
	for _, disk := range disks {
		entry := libvirtxml.DomainSnapshotDisk{Name: disk.Target.Dev, Snapshot: "no"}
		if top, ok := layers[domainxml.PathOf(disk.Source)]; ok {
			entry.Snapshot, entry.Source = "external", domainxml.FileSource(top)
			entry.Driver = &libvirtxml.DomainDiskDriver{Type: string(cloud.Qcow2)}
			lower = append(lower, virt.File{Path: domainxml.PathOf(disk.Source), Format: cloud.DiskFormat(disk.Driver.Type)})
		}
		snapshot.Disks.Disks = append(snapshot.Disks.Disks, entry)
	}
	text, err := snapshot.Marshal()
	if err != nil {
		return err
	}
	err = h.Change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		const flags = lv.DomainSnapshotCreateDiskOnly | lv.DomainSnapshotCreateNoMetadata | lv.DomainSnapshotCreateAtomic
		_, err := conn.DomainSnapshotCreateXML(domain, text, uint32(flags))
		return err
	})
	if err != nil {
		return err
	}
	return h.CarryCheckpoints(ctx, id, lower...)
}

// carryCheckpointsUp comes before a job that takes the layers below a disk's top out of its chain.
func (h *hypervisor) carryCheckpointsUp(ctx context.Context, id, top string) error {
	disk, err := h.readJob(ctx, id, []string{top})
	if store := disk.BackingStore; err == nil && store != nil && store.Format != nil && disk.Mirror == nil {
		below := virt.File{Path: domainxml.PathOf(store.Source), Format: cloud.DiskFormat(store.Format.Type)}
		return h.CarryCheckpoints(ctx, id, below)
	}
	return err
}

// profileDir is where libvirt writes each running guest's AppArmor rules.
var profileDir = "/etc/apparmor.d/libvirt"

// commitOverrun limits a commit that cannot catch up with the guest's writes. The commit is aborted once it
// has copied this many times its initial size, plus 1 GiB.
const commitOverrun = 3

// diskJob is a running guest's disk, and the block job on it.
type diskJob struct {
	libvirtxml.DomainDisk
	// kind is DomainBlockJobTypeUnknown if there is no job.
	kind        lv.DomainBlockJobType
	done, total int64
}

// MergeLayers runs an active block commit and then pivots. It always names the target, because a repeated
// commit with no target would go on into the shared base.
func (h *hypervisor) MergeLayers(
	ctx context.Context, id, top, into string, beforeSwitch func() error, progress virt.Progress,
) error {
	var started bool
	var firstTotal int64
	return h.driveJob(ctx, id, []string{top, into}, progress,
		func(disk diskJob) (request connection.DomainCall, ended bool, err error) {
			switch {
			case domainxml.PathOf(disk.Source) == into:
				return nil, true, nil
			case disk.Mirror == nil && disk.kind == lv.DomainBlockJobTypeActiveCommit:
				// A libvirtd that died while it started the job knows of it, but not of its target.
				return abortJob(disk, 0), false, nil
			case disk.Mirror == nil && started:
				return nil, false, endedEarly(top)
			case disk.Mirror == nil && deniesWrite(id, into):
				return nil, false, fmt.Errorf("%w: AppArmor denies the guest's QEMU writes to %s", virt.ErrCannotCommit, into)
			case disk.Mirror == nil:
				started = true
				return func(conn *lv.Libvirt, domain lv.Domain) error {
					return conn.DomainBlockCommit(domain, disk.Target.Dev, lv.OptString{into}, nil, 0, lv.DomainBlockCommitActive)
				}, false, nil
			case domainxml.PathOf(disk.Mirror.Source) != into:
				return nil, false, foreignJob(top)
			case disk.Mirror.Ready == "yes":
				if err := beforeSwitch(); err != nil {
					return abortJob(disk, 0), false, err
				}
				return abortJob(disk, lv.DomainBlockJobAbortPivot), false, nil
			case firstTotal == 0:
				firstTotal = disk.total
			case disk.done > commitOverrun*firstTotal+cloud.GiB:
				return abortJob(disk, 0), false, fmt.Errorf("%w: the guest writes faster than it copies", virt.ErrCannotCommit)
			}
			started = true
			return nil, false, nil
		})
}

// deniesWrite reads the guest's AppArmor rules. Before 12.1, libvirt denies writes to every file that
// was a backing file when it last wrote them, and no later rule can override that.
func deniesWrite(id, path string) bool {
	rules, _ := os.ReadFile(filepath.Join(profileDir, "libvirt-"+id+".files")) // without AppArmor there are none
	resolved, _ := filepath.EvalSymlinks(path)
	return strings.Contains(string(rules), `deny "`+resolved+`" w,`)
}

// PullLayers runs a block pull. It first aborts any active commit on the disk, which leaves the chain intact.
func (h *hypervisor) PullLayers(ctx context.Context, id, top, base string, progress virt.Progress) error {
	if err := h.carryCheckpointsUp(ctx, id, top); err != nil {
		return err
	}
	var started bool
	return h.driveJob(ctx, id, []string{top}, progress,
		func(disk diskJob) (request connection.DomainCall, ended bool, err error) {
			toPull, keep := splitBacking(disk.DomainDisk, base)
			switch {
			case disk.kind == lv.DomainBlockJobTypePull:
				started = true
				return nil, false, nil
			case disk.kind == lv.DomainBlockJobTypeActiveCommit:
				return abortJob(disk, 0), false, nil
			case disk.kind != lv.DomainBlockJobTypeUnknown:
				return nil, false, foreignJob(top)
			case toPull == 0:
				return flushDisk(disk), true, nil
			case started:
				return nil, false, endedEarly(top)
			}
			started = true
			return func(conn *lv.Libvirt, domain lv.Domain) error {
				return conn.DomainBlockRebase(domain, disk.Target.Dev, keep, 0, 0)
			}, false, nil
		})
}

// flushDisk resizes a disk to the size that it has, which makes QEMU write out the layer's tables. A pull
// changes the header without doing so, and libvirt has no other call that flushes and does not pause the
// guest.
func flushDisk(disk diskJob) connection.DomainCall {
	return func(conn *lv.Libvirt, domain lv.Domain) error {
		_, capacity, _, err := conn.DomainGetBlockInfo(domain, disk.Target.Dev, 0)
		if err != nil {
			return err
		}
		return conn.DomainBlockResize(domain, disk.Target.Dev, capacity, lv.DomainBlockResizeBytes)
	}
}

// splitBacking counts the files between a disk's top layer and base, and returns libvirt's name for base,
// such as vda[2]. libvirt may know an adopted base by another path, so a base that is not found is taken to
// be the lowest file.
func splitBacking(disk libvirtxml.DomainDisk, base string) (between int, name lv.OptString) {
	for store := disk.BackingStore; store != nil && domainxml.PathOf(store.Source) != ""; store = store.BackingStore {
		lowest := store.BackingStore == nil || domainxml.PathOf(store.BackingStore.Source) == ""
		if base != "" && (lowest || domainxml.PathOf(store.Source) == base) {
			return between, lv.OptString{fmt.Sprintf("%s[%d]", disk.Target.Dev, store.Index)}
		}
		between++
	}
	return between, nil
}

func abortJob(disk diskJob, flags lv.DomainBlockJobAbortFlags) connection.DomainCall {
	return func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainBlockJobAbort(domain, disk.Target.Dev, flags)
	}
}

func endedEarly(top string) error {
	return fmt.Errorf("the merge of %s ended early; libvirt's log has the reason", top)
}

func foreignJob(top string) error {
	return fmt.Errorf("a block job that is not Ferry's is running on %s", top)
}

// driveJob polls the disk that writes to one of tops, and makes the request that next returns, until next
// says that the job has ended. Each request is chosen from the disk's current state, so an interrupted merge
// is resumed by calling driveJob again.
func (h *hypervisor) driveJob(ctx context.Context, id string, tops []string, progress virt.Progress,
	next func(diskJob) (request connection.DomainCall, ended bool, err error)) error {
	timeout := connection.SlowCall * h.cfg.Timeout.Duration
	done, lastProgress := int64(-1), time.Now()
	for delay := (backoff.Delay{Min: jobPoll, Max: 10 * jobPoll}); ; {
		disk, err := h.readJob(ctx, id, tops)
		if err != nil {
			return err
		}
		if disk.done != done && disk.total > 0 {
			done, lastProgress = disk.done, time.Now()
			progress(disk.done, disk.total)
		}
		if time.Since(lastProgress) > timeout {
			stalled := fmt.Errorf("the merge of %s made no progress for %s", tops[0], timeout)
			return errors.Join(stalled, h.Change(ctx, id, abortJob(disk, lv.DomainBlockJobAbortAsync)))
		}
		request, ended, err := next(disk)
		if request != nil {
			err = cmp.Or(h.Change(ctx, id, request), err)
		} else if err == nil && !ended {
			err = delay.Wait(ctx)
		}
		if err != nil || ended {
			return err
		}
	}
}

// readJob returns the disk whose path or serial is one of tops, and its block job. If there is no job it reads the
// disk again, so that a job which has just ended is always seen with its effect.
func (h *hypervisor) readJob(ctx context.Context, id string, tops []string) (job diskJob, err error) {
	found := false
	err = h.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		find := func() error {
			live, err := readDomain(conn, domain)
			if err != nil {
				return err
			}
			at := slices.IndexFunc(live.Devices.Disks, func(d libvirtxml.DomainDisk) bool {
				return slices.Contains(tops, domainxml.PathOf(d.Source)) || d.Serial != "" && slices.Contains(tops, d.Serial)
			})
			found = at >= 0
			if found {
				job.DomainDisk = live.Devices.Disks[at]
			}
			return nil
		}
		if err := find(); err != nil || !found {
			return err
		}
		running, kind, _, done, total, err := conn.DomainGetBlockJobInfo(domain, job.Target.Dev, 0)
		if err != nil {
			return err
		} else if running == 1 {
			job.kind, job.done, job.total = lv.DomainBlockJobType(kind), int64(done), int64(total)
			return nil
		}
		return find()
	})
	if err == nil && !found {
		err = fmt.Errorf("the guest is not using %s", tops[0])
	}
	return job, err
}
