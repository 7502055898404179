package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

// checkCopy finds, while the guest still runs, whatever would keep its copy from booting or from moving.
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
		offerDirectory(c, dir, &report)
	}
	bytes, err := chains.Allocated()
	report.Bytes += bytes
	return report, err
}

// offerDirectory writes the nonce by which a destination finds out that it shares the directory. If that fails, the
// directory is taken for one that is not shared, which only costs a transfer.
func offerDirectory(c journal.Copy, dir layers.Dir, report *wire.CopyReport) {
	adopted := c.Adopted
	if len(adopted.Disks)+len(adopted.AuxFiles) > 0 || adopted.Base.Path != "" {
		return // Some of its files are outside the directory, where no other host would see them.
	}
	nonce := rand.Text()
	if os.WriteFile(dir.Join(layers.NonceName), []byte(nonce), 0o644) == nil {
		report.Dir, report.Tops, report.Nonce = c.Dir, c.Tops, nonce
	}
}

// requireMovable refuses a copy that a move to these sizes could not carry whole.
func (m *move) requireMovable(ctx context.Context, c journal.Copy, sizes map[string]int64) error {
	if err := cmp.Or(m.guest.RequireUnchanged(ctx, c), m.guest.SaveTPM(ctx, c)); err != nil {
		return err
	}
	chains, err := m.files.Chains(c)
	for disk, chain := range chains {
		if err := layers.CheckGrowth(chain.Files, sizes[disk]); err != nil {
			return fault.Hide(fault.Conflict, "the server's "+disk+" disk cannot grow as it is", err)
		}
	}
	return err
}
