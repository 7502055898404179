// Package release builds the last release of Ferry, for tests of upgrades and for benchmarks. Not for import by
// other programs.
package release

import (
	"context"
	"os"
	"path/filepath"
	"sync"

	"github.com/ferry/ferry/internal/process"
)

// commit is the release with schema 7.
const commit = "db2d7a2d40881885b42f0c188e072b4dfe5f088b"

const buildScript = `
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git -C "$(git rev-parse --show-toplevel)" archive "$1" | tar -xC "$source"
CGO_ENABLED=0 go build -C "$source" -trimpath -o "$0.$$" ./cmd/ferry
mv "$0.$$" "$0"`

// Program returns the path of the release's binary. It builds that from git the first time, and keeps it in the
// user's cache.
var Program = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "ferry", "ferry-"+commit)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	_, err = process.Run(context.Background(), "sh", "-ec", buildScript, path, commit)
	return path, err
})
