package backupstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/fault"
)

// collector removes what no backup needs. It decides only by what it finds in the store, and never leaves the store
// in a state that another collector could misread, so it may be killed at any point or run twice at once.
type collector struct {
	*session
	freed int64
}

// Collect frees the space of deleted and failed backups of one server, or of all if serverID is "", and of the bases
// that no backup uses. It leaves a server for the next call while one of its backups is being made or read.
func (s *Store) Collect(ctx context.Context, serverID string) (freed int64, err error) {
	session, err := s.open(ctx)
	if s.neverMade(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	c := &collector{session: session}
	servers := []entry{{name: serverID}}
	if err = c.breakStaleLocks(ctx); err == nil && serverID == "" {
		if err = c.discardParts(ctx); err == nil {
			servers, err = c.list(ctx, serversFolder)
		}
	}
	if err != nil {
		return 0, err
	}
	var skipped []error
	for _, server := range servers {
		if !validID.MatchString(server.name) {
			continue
		}
		if err := c.collectServer(ctx, server.name); isBadPiece(err) {
			skipped = append(skipped, fmt.Errorf("unused data stays until the damaged backup is deleted: %w", err))
		} else if err != nil {
			return c.freed, err
		}
	}
	err = errors.Join(append(skipped, c.collectBases(ctx))...)
	return c.freed, err
}

func (c *collector) discard(ctx context.Context, folder string, e entry) error {
	err := c.remove(ctx, folder+"/"+e.name)
	if err == nil {
		c.freed += e.size
	}
	return err
}

// collectServer removes the objects of dead runs, except for the packs that other runs' maps use. The order of its
// steps makes that safe:
//   - A run that has objects, and then no lock, has ended. If it then has no manifest, it is dead for good.
//   - A backup or a restore that read such a manifest before it was deleted held a lock by then. If the server has no
//     lock afterwards, that work is over, and the maps that it wrote are there to be listed.
//   - Any later backup uses only its own packs and those of a map that is not dead.
func (c *collector) collectServer(ctx context.Context, serverID string) error {
	folders, runs, err := c.findRuns(ctx, serversFolder+"/"+serverID)
	if err != nil || len(runs) == 0 {
		return err
	}
	onServer := func(l lock) bool { return l.server == serverID }
	if locked, err := c.isLocked(ctx, onServer); locked || err != nil {
		return err
	}
	dead := map[string]bool{}
	for run := range runs {
		m, err := c.readManifest(ctx, backupOf(run))
		if fault.Is(err, fault.NotFound) || err == nil && m.Run != run {
			dead[run] = true
		} else if err != nil && !IsDamage(err) {
			return err
		}
	}
	if locked, err := c.isLocked(ctx, onServer); locked || err != nil || len(dead) == 0 {
		return err
	}
	if err := c.settleDeletions(ctx); err != nil {
		return err
	}
	var skipped error
	for _, folder := range folders {
		if err := c.collectFolder(ctx, folder, dead); isBadPiece(err) {
			skipped = err
		} else if err != nil {
			return err
		}
	}
	return skipped
}

// settleDeletions makes sure that the manifests which seemed to be gone stay so. The store may have been unmounted
// meanwhile, and a power cut could bring a deleted file back.
func (c *collector) settleDeletions(ctx context.Context) error {
	if err := c.checkMarker(ctx); err != nil {
		return err
	}
	return c.flush(ctx, backupsFolder)
}

func (c *collector) findRuns(ctx context.Context, server string) (folders []string, runs map[string]bool, err error) {
	entries, err := c.list(ctx, server)
	runs = map[string]bool{}
	for _, e := range entries {
		if !strings.HasPrefix(e.name, string(diskKind)+"-") && !strings.HasPrefix(e.name, string(fileKind)+"-") {
			continue
		}
		folders = append(folders, server+"/"+e.name)
		objects, err := c.list(ctx, server+"/"+e.name)
		if err != nil {
			return nil, nil, err
		}
		for _, object := range objects {
			if run := leadingRun.FindString(object.name); run != "" {
				runs[run] = true
			}
		}
	}
	return folders, runs, err
}

func (c *collector) collectFolder(ctx context.Context, folder string, dead map[string]bool) error {
	objects, err := c.list(ctx, folder)
	used := map[string]bool{}
	for _, object := range objects {
		if run, isMap := strings.CutSuffix(object.name, mapSuffix); isMap && validRun.MatchString(run) && !dead[run] {
			m, err := c.readMap(ctx, folder+"/"+object.name, "", regionBlocks)
			if err != nil {
				return err
			}
			for _, ref := range m.Packs {
				used[ref.Name] = true
			}
		}
	}
	for _, object := range objects {
		if err == nil && dead[leadingRun.FindString(object.name)] && !used[strings.TrimSuffix(object.name, damagedSuffix)] {
			err = c.discard(ctx, folder, object)
		}
	}
	return err
}

func (c *collector) collectBases(ctx context.Context) error {
	bases, err := c.list(ctx, basesFolder)
	if err != nil || len(bases) == 0 {
		return err
	}
	used, err := c.usedBases(ctx)
	for _, base := range bases {
		if err == nil && validDigest.MatchString(base.name) && !used[base.name] {
			err = c.sweepBase(ctx, base.name)
		}
	}
	return err
}

// discardParts removes the manifests and the parts of bases that a killed process was writing. S3 has none.
func (c *collector) discardParts(ctx context.Context) error {
	if _, _, isS3 := c.cfg.S3(); isS3 {
		return nil
	}
	bases, err := c.list(ctx, basesFolder)
	folders := []string{backupsFolder}
	for _, base := range bases {
		if validDigest.MatchString(base.name) {
			folders = append(folders, baseFolder(base.name))
		}
	}
	for _, folder := range folders {
		var objects []entry
		if err == nil {
			objects, err = c.list(ctx, folder)
		}
		for _, object := range objects {
			if err == nil && strings.HasSuffix(object.name, partSuffix) && time.Since(object.modified) > staleAfter {
				err = c.discard(ctx, folder, object)
			}
		}
	}
	return err
}

// usedBases fails if a manifest is damaged, since that backup may use any base.
func (c *collector) usedBases(ctx context.Context) (map[string]bool, error) {
	ids, err := c.listBackups(ctx)
	used, listed := map[string]bool{}, map[string]bool{}
	for _, id := range ids {
		base, known := c.baseOf.Load(id)
		if !known {
			m, err := c.readManifest(ctx, id)
			if fault.Is(err, fault.NotFound) {
				continue
			} else if err != nil {
				return nil, fmt.Errorf("unused bases stay: %w", err)
			}
			base = m.Machine.Base.SHA256
			c.baseOf.Store(id, base)
		}
		used[base.(string)], listed[id] = true, true
	}
	for id := range c.baseOf.Range {
		if !listed[id.(string)] {
			c.baseOf.Delete(id)
		}
	}
	return used, err
}

// sweepBase removes a base unless it has come into use. A backup takes its lock and then looks for a sweep's, and a
// sweep does the reverse, so one of them always sees the other.
func (c *collector) sweepBase(ctx context.Context, base string) error {
	limited, cancel := context.WithTimeout(ctx, c.sweepFor)
	defer cancel()
	release, err := c.hold(limited, lock{purpose: forSweeping, nonce: nonce(), base: base})
	defer release()
	if err == nil {
		err = c.discardBase(limited, base)
	}
	if limited.Err() != nil && ctx.Err() == nil {
		return nil // The next call goes on with it.
	}
	return err
}

func (c *collector) discardBase(ctx context.Context, base string) error {
	onBase := func(l lock) bool { return l.base == base }
	if locked, err := c.isLocked(ctx, onBase); locked || err != nil {
		return err
	}
	if used, err := c.usedBases(ctx); used[base] || err != nil {
		return err
	}
	if locked, err := c.isLocked(ctx, onBase); locked || err != nil {
		return err
	}
	if err := c.settleDeletions(ctx); err != nil {
		return err
	}
	parts, err := c.list(ctx, baseFolder(base))
	for _, part := range parts {
		if err == nil {
			err = c.discard(ctx, baseFolder(base), part)
		}
	}
	return err
}
