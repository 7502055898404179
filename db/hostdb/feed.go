package hostdb

import (
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
)

const (
	// changesKept is how far a feed may fall behind before it has to start afresh.
	changesKept = 10_000
	// gapLife is how long a gap is watched, which is longer than any transaction lasts. A gap is an id that was
	// allocated but has not been committed yet.
	gapLife = 2 * time.Minute
	maxGaps = 1024
)

type hostChange struct {
	ID   int64
	Host string
}

// NoteChange tells the schedulers to read a host again. Call it in every transaction that changes the host's
// row, its claims or its aggregates. Only a heartbeat that reports nothing new may skip it.
func NoteChange(tx *gorm.DB, name string) error { return tx.Create(&hostChange{Host: name}).Error }

// Feed follows the changes that NoteChange records. Ids are allocated in order but may be committed out of
// order, so the feed remembers the ids that it skipped and looks for them again. A counter under a lock would
// avoid such gaps, but would make every claim in the cloud wait for every other.
type Feed struct {
	newest int64
	gaps   []gap
}

type gap struct {
	id    int64
	since time.Time
}

// Restart moves the feed to the latest change. The caller must then read every host.
func (f *Feed) Restart(read *gorm.DB) error {
	last, err := db.One[hostChange](read.Order("id DESC"), nil)
	if err != nil {
		return err
	}
	*f = Feed{newest: max(last.ID-maxGaps, 0)}
	_, _, err = f.Next(read)
	return err
}

// Next returns the hosts that have changed since the last call, possibly with duplicates. If complete is
// false, the feed has fallen so far behind that it may have missed changes, and must be restarted.
func (f *Feed) Next(read *gorm.DB) (hosts []string, complete bool, err error) {
	f.gaps = slices.DeleteFunc(f.gaps, func(g gap) bool { return time.Since(g.since) > gapLife })
	query := read.Where("id > ?", f.newest)
	if len(f.gaps) > 0 {
		ids := make([]int64, len(f.gaps))
		for i, g := range f.gaps {
			ids[i] = g.id
		}
		query = query.Or("id IN ?", ids)
	}
	changes, err := db.All[hostChange](query.Order("id"))
	if err != nil {
		return nil, false, err
	}
	start := f.newest
	for _, change := range changes {
		hosts = append(hosts, change.Host)
		if change.ID <= start {
			f.gaps = slices.DeleteFunc(f.gaps, func(g gap) bool { return g.id == change.ID })
			continue
		}
		for id := max(f.newest+1, change.ID-maxGaps); id < change.ID; id++ {
			f.gaps = append(f.gaps, gap{id, time.Now()})
		}
		f.newest = change.ID
	}
	f.gaps = f.gaps[max(len(f.gaps)-maxGaps, 0):]
	return hosts, f.newest-start < changesKept, nil
}

// PruneChanges deletes the changes that no feed can use any more.
func PruneChanges(tx *gorm.DB) error {
	last, err := db.One[hostChange](tx.Order("id DESC"), nil)
	if err != nil {
		return err
	}
	return tx.Where("id < ?", last.ID-changesKept-maxGaps).Delete(&hostChange{}).Error
}
