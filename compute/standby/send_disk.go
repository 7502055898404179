package standby

import (
	"bytes"
	"context"
	"iter"

	"github.com/ferry/ferry/compute/diff"
	"github.com/ferry/ferry/virt"
)

// compareBatch bounds the memory that a comparison takes.
const compareBatch = 4 << 30

// sendDisk sends what the checkpoint marks. Without one it compares digests, and so still sends only what differs.
func (r *round) sendDisk(ctx context.Context, c course, name string, disk virt.DiskReader) error {
	held := r.link.state
	open := diskRequest{Name: name, Size: disk.Size(), Branch: c.branch || held.Sizes[name] > disk.Size(), Over: c.parent}
	marked := disk.Changed(ctx)
	if marked == nil || open.Branch || held.Sizes[name] == 0 {
		r.noteResync(ctx, name, whyResync(held, c, name))
		_, err := r.compareDisk(ctx, open, disk, true)
		return err
	}
	changed, err := collect(marked)
	if err != nil || len(changed) == 0 && held.Sizes[name] == open.Size {
		return err
	}
	answer, err := r.link.call(request{Disk: &open})
	if err != nil {
		return err
	}
	differing, err := r.differing(ctx, disk, answer.Leftover)
	if err != nil {
		return err
	}
	_, err = r.sendBlocks(disk, union(changed.without(answer.Leftover), differing), nil, true)
	return err
}

func whyResync(held state, c course, disk string) string {
	switch {
	case held.Sizes[disk] == 0 || held.Point.At.IsZero() && len(held.Snapshots) > 0:
		return "the standby did not have the " + disk + " disk yet"
	case c.branch:
		return "the server was rolled back to a snapshot, so the disks were compared"
	}
	return "there was no record of what had changed, as after a crash, a revert or a rollback, so the disks were compared"
}

// compareDisk counts the bytes in which a disk differs from the standby's, and with mend sends them.
func (r *round) compareDisk(ctx context.Context, open diskRequest, disk virt.DiskReader, mend bool) (int64, error) {
	open.Size, open.Compare = disk.Size(), true
	answer, err := r.link.call(request{Disk: &open})
	if err != nil {
		return 0, err
	}
	differing, err := r.differing(ctx, disk, answer.Data)
	if err != nil {
		return 0, err
	}
	data, err := collect(disk.Data(ctx))
	if err != nil {
		return 0, err
	}
	blank := data.without(answer.Data)
	if r.comparison != nil && !r.comparison.At.IsZero() {
		r.comparison.Compared += answer.Data.bytes() + blank.bytes()
	}
	return r.sendBlocks(disk, differing, blank, mend)
}

// differing returns those of some parts whose digests differ from the standby's.
func (r *round) differing(ctx context.Context, disk virt.DiskReader, parts extents) (all extents, _ error) {
	ask := func(question diff.Request) ([]byte, error) {
		answer, err := r.link.call(request{Digests: &question})
		return answer.Digests, err
	}
	r.counted.Total.Add(parts.bytes())
	for batch := range parts.batches(compareBatch) {
		// The comparison may read a block twice, or one that lies beside a part.
		left := batch.bytes()
		found, err := diff.Changed(ctx, comparedDisk{disk, batch}, ask, func(bytes int64) {
			r.counted.Total.Add(max(bytes-left, 0))
			r.counted.Done.Add(bytes)
			left = max(left-bytes, 0)
		})
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return union(all), nil
}

var zeroBlock [blockSize]byte

// sendBlocks sends the parts that differ, and whatever is not zeros in the parts where the standby is blank. It
// returns the size of all that, and only counts it unless send is set.
func (r *round) sendBlocks(disk virt.DiskReader, differing, blank extents, send bool) (total int64, _ error) {
	r.counted.Total.Add(differing.bytes() + blank.bytes())
	buffer := make([]byte, maxData)
	for i, parts := range []extents{differing, blank} {
		for batch := range parts.batches(maxData) {
			for _, part := range batch {
				data := buffer[:max(min(part.Length, disk.Size()-part.Offset), 0)]
				if _, err := disk.ReadAt(data, part.Offset); err != nil {
					return total, err
				}
				for run := range runsOf(data, part.Offset) {
					if run.Data == nil && i == 1 {
						continue
					}
					total += run.Length
					if send {
						if err := r.link.send(request{Blocks: &run}); err != nil {
							return total, err
						}
					}
				}
				r.counted.Done.Add(part.Length)
			}
		}
	}
	return total, nil
}

// runsOf splits data into runs of blocks that are all zeros, and runs that are not.
func runsOf(data []byte, offset int64) iter.Seq[blocks] {
	isZero := func(at int) bool {
		block := data[at:min(at+blockSize, len(data))]
		return bytes.Equal(block, zeroBlock[:len(block)])
	}
	return func(yield func(blocks) bool) {
		for from, to := 0, 0; from < len(data); from = to {
			zero := isZero(from)
			for to = from + blockSize; to < len(data) && isZero(to) == zero; {
				to += blockSize
			}
			to = min(to, len(data))
			run := blocks{Extent: virt.Extent{Offset: offset + int64(from), Length: int64(to - from)}}
			if !zero {
				run.Data = data[from:to]
			}
			if !yield(run) {
				return
			}
		}
	}
}
