package bases_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt/bases"
)

func baseOf(content string) cloud.Base {
	return cloud.Base{SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Format: cloud.Raw}
}

func fetch(t *testing.T, cache *bases.Cache, content string, downloads *atomic.Int64) {
	assert.NoError(t, cache.Fetch(t.Context(), baseOf(content), func(into *os.File) error {
		downloads.Add(1)
		_, err := into.WriteString(content)
		return err
	}))
}

func TestConcurrentUsersShareOneDownload(t *testing.T) {
	cache, err := bases.Open(t.TempDir())
	require.NoError(t, err)
	var downloads atomic.Int64
	var users sync.WaitGroup
	for range 8 {
		users.Go(func() { fetch(t, cache, "image", &downloads) })
	}
	users.Wait()
	assert.EqualValues(t, 1, downloads.Load())
}

func TestOnlyABaseThatHasLongBeenUnusedIsEvicted(t *testing.T) {
	cache, err := bases.Open(t.TempDir())
	require.NoError(t, err)
	for content, age := range map[string]time.Duration{
		"old": 2 * time.Hour, "old but used": 2 * time.Hour, "recent": time.Minute,
	} {
		fetch(t, cache, content, new(atomic.Int64))
		require.NoError(t, os.Chtimes(cache.File(baseOf(content)).Path, time.Now().Add(-age), time.Time{}))
	}
	evicted, err := cache.Evict(time.Hour, func(digest string) bool { return digest == baseOf("old but used").SHA256 })
	require.NoError(t, err)
	assert.Equal(t, []string{baseOf("old").SHA256}, evicted)
	assert.NoFileExists(t, cache.File(baseOf("old")).Path)

	evicted, err = cache.Evict(time.Hour, func(string) bool { return false })
	require.NoError(t, err)
	assert.Empty(t, evicted, "the count starts when a base was last in use")
}
