package sim

import (
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFileReadsBackWhateverItsSizeWasBefore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, size := range []int{10, pageSize/2 - 2, 0, pageSize - 2, 3, pageSize - 1, 5, 3 * pageSize, pageSize / 2} {
		text := strings.Repeat("x", size)
		require.NoError(t, store(path, text))
		read, err := load[string](path)
		require.NoError(t, err)
		require.Equal(t, text, read)
	}
}

func TestAReaderNeverSeesHalfAChange(t *testing.T) {
	path, texts := filepath.Join(t.TempDir(), "file"), []string{strings.Repeat("a", 4000), strings.Repeat("b", 3000)}
	require.NoError(t, store(path, texts[0]))
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for n := range 2000 {
			assert.NoError(t, store(path, texts[n%2]))
		}
	})
	for range 2000 {
		read, err := load[string](path)
		require.NoError(t, err)
		require.Contains(t, texts, read)
	}
}
