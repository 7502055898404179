package bases

import (
	"os"
	"strings"
)

// Digests lists the bases in the cache, in order. It does not check them.
func (c *Cache) Digests() (digests []string, err error) {
	files, err := os.ReadDir(c.dir)
	for _, file := range files {
		digest, isBase := strings.CutSuffix(file.Name(), ".img")
		if isBase && digestPattern.MatchString(digest) {
			digests = append(digests, digest)
		}
	}
	return digests, err
}
