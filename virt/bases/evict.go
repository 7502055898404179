package bases

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Evict deletes the bases that have not been in use for age, and returns their digests. A file's
// access time records when it was last seen in use, so that a restart does not reset the count.
func (c *Cache) Evict(age time.Duration, inUse func(digest string) bool) (evicted []string, err error) {
	files, err := os.ReadDir(c.dir)
	for _, file := range files {
		digest, isBase := strings.CutSuffix(file.Name(), ".img")
		if !isBase || !digestPattern.MatchString(digest) {
			continue
		}
		// While the entry is locked, a new user is either counted by inUse or fetches the base again.
		e := c.entry(digest)
		select {
		case e.lock <- struct{}{}:
		default:
			continue
		}
		path := filepath.Join(c.dir, file.Name())
		var stat syscall.Stat_t
		if inUse(digest) {
			err = errors.Join(err, os.Chtimes(path, time.Now(), time.Time{}))
		} else if syscall.Stat(path, &stat) == nil && time.Since(time.Unix(stat.Atim.Unix())) >= age {
			evicted, err = append(evicted, digest), errors.Join(err, os.Remove(path))
		}
		<-e.lock
	}
	return evicted, err
}
