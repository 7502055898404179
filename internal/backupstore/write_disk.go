package backupstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ferry/ferry/internal/fault"
)

const (
	// Above this amount of changes it pays to ask which of them are holes, as after a discard.
	manyChanges = 256 << 20
	// A region's packs may hold twice the blocks that its map uses, and this many more.
	spareBlocks = 256
)

// diskWriter stores one disk.
type diskWriter struct {
	*Writer
	kind   kind
	source Source
	before Disk
	disk   Disk
	// changed is nil if any block may have changed, and data is nil if any block may hold data.
	changed, data blockSet
	// compare means that a block is not stored if it equals the parent's or the base's. That takes time to set up,
	// and saves little when few blocks have changed.
	compare bool
	// baseData has the blocks of the base that may not be zeros. It is known only if compare is set.
	base     Source
	baseData blockSet
}

func (w *Writer) add(ctx context.Context, k kind, name string, source Source) error {
	d := &diskWriter{Writer: w, kind: k, source: source, disk: Disk{Name: name, Bytes: source.Size}}
	if err := d.disk.validate(); err != nil {
		return fault.New(fault.Invalid, "the backup cannot be made: %s", err)
	}
	if err := d.plan(); err != nil {
		return fmt.Errorf("find what the disk %s holds: %w", name, err)
	}
	regions := regionsIn(source.Size)
	for region := range regions {
		w.meter.add(0, d.expected(region))
	}
	for region := range regions {
		if err := d.writeRegion(ctx, region); err != nil {
			return err
		}
	}
	all := w.manifest.all(k)
	*all = append(*all, d.disk)
	return nil
}

// plan finds the blocks to read.
func (d *diskWriter) plan() (err error) {
	size := d.source.Size
	if before, found := d.parent.find(d.kind, d.disk.Name); found && before.Bytes <= size {
		d.before = before
		if d.source.Changed != nil {
			if d.changed, err = setOf(d.source.Changed, size); err != nil {
				return err
			}
			d.changed.add(before.Bytes, size)
		}
	}
	d.compare = d.changed == nil || d.changed.bytes() > size/8
	if d.compare || d.changed.bytes() > manyChanges || d.before.Bytes < size {
		if d.data, err = setOf(d.source.Data, size); err != nil {
			return err
		}
	}
	if d.compare && d.source.OpenBase != nil {
		if d.base, err = d.source.OpenBase(); err == nil {
			d.baseData, err = setOf(d.base.Data, min(d.base.Size, size))
		}
	}
	return err
}

// expected is the first guess at how much of a region will be read.
func (d *diskWriter) expected(region int64) int64 {
	if d.changed != nil {
		return d.changed[region].count() * blockSize
	}
	return d.data[region].count() * blockSize
}

// zeros is the place of a block of zeros. It needs no span if the base has zeros there too.
func (d *diskWriter) zeros(region int64, block int) place {
	hidesBase := d.baseData[region].has(block)
	if !d.compare {
		hidesBase = d.source.OpenBase != nil
	}
	if hidesBase {
		return place{pack: zeroPack}
	}
	return place{pack: basePack}
}

func (d *diskWriter) writeRegion(ctx context.Context, region int64) error {
	r := &regionWriter{diskWriter: d, region: region, folder: d.manifest.folder(d.kind, d.disk.Name, region)}
	old, known, err := r.readParentMap(ctx)
	if err != nil {
		return err
	}
	known = known && d.changed != nil
	if len(old.Spans) == 0 && d.expected(region) == 0 && d.baseData[region] == nil && (known || d.changed == nil) {
		return nil
	}
	r.places, r.oldPacks = old.places(blocksOfRegion(d.disk.Bytes, region)), old.Packs
	if err := r.choosePacksToDrop(ctx, old); err != nil {
		return err
	}
	changed, data := d.changed[region], d.data[region]
	for block, p := range r.places {
		switch {
		case known && !changed.has(block) && (p.pack < 0 || !r.drop[p.pack]):
		case d.data != nil && !data.has(block):
			r.places[block] = d.zeros(region, block)
		default:
			r.toRead = append(r.toRead, block)
		}
	}
	d.meter.add(0, int64(len(r.toRead))*blockSize-d.expected(region))
	if err := r.writePacks(ctx); err != nil {
		return err
	}
	return r.writeMap(ctx)
}

// readParentMap returns an empty map, which is not known to be right, in place of a damaged one.
func (r *regionWriter) readParentMap(ctx context.Context) (m regionMap, known bool, err error) {
	at := slices.IndexFunc(r.before.Maps, func(ref MapRef) bool { return ref.Region == r.region })
	if at < 0 {
		return m, true, nil
	}
	key := r.folder + "/" + r.parent.Run + mapSuffix
	m, err = r.readMap(ctx, key, r.before.Maps[at].SHA256, blocksOfRegion(r.before.Bytes, r.region))
	if isBadPiece(err) {
		r.notIncremental(parentDamaged)
		return m, false, nil
	}
	return m, true, err
}

// choosePacksToDrop picks the parent's packs whose blocks are stored again, so that this backup does not need them:
// those that are damaged, and the emptiest while too much of the region's packs is unused.
func (r *regionWriter) choosePacksToDrop(ctx context.Context, old regionMap) error {
	if len(old.Packs) == 0 {
		return nil
	}
	sizes, err := r.sizesIn(ctx, r.folder)
	if err != nil {
		return err
	}
	used, excess := make([]int, len(old.Packs)), -spareBlocks
	for _, s := range old.Spans {
		if s.Pack != zeroPack {
			used[s.Pack] += s.Count
			excess -= 2 * s.Count
		}
	}
	r.drop = make([]bool, len(old.Packs))
	order := make([]int, len(old.Packs))
	for i, ref := range old.Packs {
		_, marked := sizes[ref.Name+damagedSuffix]
		order[i], r.drop[i] = i, marked || sizes[ref.Name] != ref.Size
		excess += ref.Blocks
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Compare(used[a]*old.Packs[b].Blocks, used[b]*old.Packs[a].Blocks)
	})
	for _, i := range order {
		if excess > 0 {
			r.drop[i] = true
			excess -= old.Packs[i].Blocks - used[i]
		}
	}
	return nil
}

func (r *regionWriter) writeMap(ctx context.Context) error {
	m, blocks := mapOf(r.places, slices.Concat(r.oldPacks, r.newPacks))
	if len(m.Spans) == 0 {
		return nil
	}
	data, err := m.encode()
	if err != nil {
		return err
	}
	size, err := r.put(ctx, r.folder+"/"+r.manifest.Run+mapSuffix, data, nil)
	if err != nil {
		return err
	}
	r.stored.Add(size)
	r.disk.Maps = append(r.disk.Maps, MapRef{r.region, digest(data), blocks})
	return r.flush(ctx, r.folder)
}
