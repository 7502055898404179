package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

// checkCopy looks for anything that would keep a copy from booting or from moving. It runs before the guest
// is stopped.
func (m *move) checkCopy(ctx context.Context, args wire.CheckCopyArgs) (wire.CopyReport, error) {
	report := wire.CopyReport{Sizes: map[string]int64{}}
	domain, err := m.guest.Inspect(ctx)
	if err != nil {
		return report, err
	}
	c, err := m.journal.RequireCopy(args.Copy)
	if err == nil && (args.Leaving || args.Sizes != nil) {
		err = m.requireMovable(ctx, c, args.Sizes)
	}
	if err == nil {
		err = m.files.VerifyBase(ctx, c)
	}
	if err != nil {
		return report, err
	}
	chains, err := m.files.Chains(c)
	if err != nil {
		return report, err
	}
	root, _ := c.Machine.Disk(vm.RootDisk)
	report.RemoteRoot = root.IsRemote()
	dir := m.files.Dir(c)
	for disk, top := range c.Tops {
		report.Sizes[disk], err = dir.Size(top)
		if err != nil {
			return report, err
		}
		// The destination converts a raw file, and holds both forms for a while.
		if lowest := chains[disk].Files[0]; lowest.Format == cloud.Raw {
			bytes, _ := layers.Allocated(lowest)
			report.Bytes += bytes
		}
		// The tables of a file that is in use cannot be checked. QEMU marks its header if it meets damage.
		inUse := domain.Running && slices.Contains(domain.Files, dir.Join(top))
		if dir.Layer(top).Format == cloud.Qcow2 && chains[disk].Linked() && !inUse {
			if err := dir.Tool.Check(ctx, dir.Join(top)); err != nil {
				return report, err
			}
		}
	}
	// Another copy's layers may be put over these next, so the directory must say which are this copy's.
	if err := m.files.RecordTops(c, nil); err != nil {
		return report, err
	}
	if args.Leaving {
		writeNonce(c, dir, &report)
	}
	if args.ToStandby {
		if err := m.catchUp(ctx, c, &report); err != nil {
			return report, err
		}
	}
	bytes, err := m.files.Allocated(c)
	report.Bytes += bytes
	if err == nil && len(c.Snapshots) > 0 {
		report.Snapshots = c.Snapshots
		_, report.Over, err = segmentsOf(m.files, c)
	}
	return report, err
}

// writeNonce writes a random value into the directory, by which a destination can tell that it shares the
// directory. If the write fails, the directory counts as not shared, which only costs a transfer.
func writeNonce(c journal.Copy, dir layers.Dir, report *wire.CopyReport) {
	adopted := c.Adopted
	if len(adopted.Disks)+len(adopted.AuxFiles) > 0 || adopted.Base.Path != "" {
		return // Some of its files are outside the directory, where no other host would see them.
	}
	nonce := rand.Text()
	if os.WriteFile(dir.Join(layers.NonceName), []byte(nonce), 0o644) == nil {
		report.Dir, report.Tops, report.Nonce = c.Dir, c.Tops, nonce
	}
}

// requireMovable refuses a copy that could not be moved, and grown to these sizes, without losing anything.
func (m *move) requireMovable(ctx context.Context, c journal.Copy, sizes map[string]int64) error {
	if err := guest.RequireVolumesIn(c, sizes); err != nil && sizes != nil {
		return err
	}
	if err := cmp.Or(m.guest.RequireUnchanged(ctx, c), m.guest.SaveTPM(ctx, c)); err != nil {
		return err
	}
	return m.guest.RequireGrowable(c, sizes)
}
