package disks

import (
	"context"
	"errors"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt/space"
)

// Reserve sets space aside for a file or a directory to grow, until space.Release is called. It checks the
// file system's real free space. The ledger cannot know that, because base images and other files use some.
func (s *Store) Reserve(ctx context.Context, target string, bytes int64) error {
	return s.checkWithEviction(ctx, func() error { return s.space.Reserve(target, bytes) })
}

// CheckSpace checks the free space as Reserve does, but reserves nothing. It is for a directory that is not
// Ferry's.
func (s *Store) CheckSpace(ctx context.Context, dir string, bytes int64) error {
	return s.checkWithEviction(ctx, func() error { return s.space.Check(dir, bytes) })
}

// ReleaseSpace ends a copy's reservations. It leaves the reservation of a borrowed directory, because that
// belongs to another host.
func (f Files) ReleaseSpace(c journal.Copy) error {
	err := space.Release(f.IncomingBase(c))
	if !c.Borrowed {
		err = errors.Join(err, space.Release(f.Dir(c).Path))
	}
	return err
}

// checkWithEviction runs a check of free space. If space is short, it deletes the unused bases and checks
// again.
func (s *Store) checkWithEviction(ctx context.Context, check func() error) error {
	err := check()
	if _, short := errors.AsType[*space.Shortage](err); short {
		s.evictBases(ctx, 0)
		err = check()
	}
	if shortage, short := errors.AsType[*space.Shortage](err); short {
		return fault.New(fault.Refused, "not enough free disk space").WithDetail("%s", shortage)
	}
	return err
}

// IsFull reports whether the disk is full. Before it says so, it deletes the unused bases and looks again.
func (s *Store) IsFull(ctx context.Context) bool {
	if !space.IsFull(s.Instances) {
		return false
	}
	s.evictBases(ctx, 0)
	return space.IsFull(s.Instances)
}

// RunEviction deletes the bases that have been unused for compute.unused_base_age, until ctx ends.
func (s *Store) RunEviction(ctx context.Context) {
	for backoff.Sleep(ctx, min(max(s.unusedAge/10, time.Second), time.Minute)) == nil {
		s.evictBases(ctx, s.unusedAge)
	}
}

func (s *Store) evictBases(ctx context.Context, age time.Duration) {
	evicted, err := s.Bases.Evict(age, s.usesBase)
	if len(evicted) > 0 {
		s.log.InfoContext(ctx, "deleted unused base images", "digests", evicted)
	}
	if err != nil {
		s.log.WarnContext(ctx, "cannot delete unused base images", "error", err)
	}
}

// usesBase reports whether a copy in any role uses the base. A copy is journalled before its base is fetched,
// so a base that has just been fetched counts as used.
func (s *Store) usesBase(digest string) bool {
	for _, c := range s.journal.Copies() {
		if c.Machine.Base.SHA256 == digest || c.Rescue != nil && c.Rescue.Base.SHA256 == digest {
			return true
		}
	}
	return false
}
