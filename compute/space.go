package compute

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/bell"
	"github.com/ferry/ferry/internal/fault"
)

// spareBytes is left free on the disk for the journal, the console and the guest's next writes.
const spareBytes = 16 << 20

// diskSpace measures the filesystem that holds path.
func diskSpace(path string) (free, total int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, 0, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(stat.Bavail) * stat.Bsize, int64(stat.Blocks) * stat.Bsize, nil
}

// requireSpace checks what is really free, which bases and other files lower and the ledger cannot
// know. Unused bases make way first.
func (a *agent) requireSpace(ctx context.Context, path string, need int64) error {
	need += spareBytes
	free, _, err := diskSpace(path)
	if err == nil && free < need {
		a.evict(ctx, 0)
		free, _, err = diskSpace(path)
	}
	if err != nil || need <= free {
		return err
	}
	return fault.New(fault.Refused, "not enough free disk space").
		WithDetail("needs %s of free disk space, has %s in %s", humanize.IBytes(uint64(need)), humanize.IBytes(uint64(free)), path)
}

// keepResuming lets guests that a full disk has paused run on, once there is room again. It looks at each heartbeat.
func (a *agent) keepResuming(ctx context.Context, beats bell.Bell) {
	for range beats {
		if a.requireSpace(ctx, a.instances, 0) != nil {
			a.log.Warn("the disk is full; guests that write are paused until there is room", "path", a.instances)
		} else if err := a.Hypervisor.ResumeStalled(ctx); err != nil && !fault.Is(err, fault.Unavailable) && ctx.Err() == nil {
			a.log.Warn("cannot resume a paused guest", "error", err)
		}
	}
}

func (a *agent) keepEvicting(ctx context.Context) {
	age := a.cfg.Compute.UnusedBaseAge.Duration
	for backoff.Sleep(ctx, min(max(age/10, time.Second), time.Minute)) == nil {
		a.evict(ctx, age)
	}
}

func (a *agent) evict(ctx context.Context, age time.Duration) {
	evicted, err := a.bases.Evict(age, a.usesBase)
	if len(evicted) > 0 {
		a.log.InfoContext(ctx, "deleted unused base images", "digests", evicted)
	}
	if err != nil {
		a.log.WarnContext(ctx, "cannot delete unused base images", "error", err)
	}
}

// usesBase counts a copy that is only arriving or is only kept for a revert: each is journalled before its base is fetched.
func (a *agent) usesBase(digest string) bool {
	return slices.ContainsFunc(a.knownServers(), func(s *server) bool {
		return slices.ContainsFunc(s.copies(), func(c diskCopy) bool { return c.Machine.Base.SHA256 == digest })
	})
}
