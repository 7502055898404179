package layers

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAConsoleIsReadAcrossItsRotatedParts(t *testing.T) {
	path := filepath.Join(t.TempDir(), ConsoleName)
	tail := func(limit int64) string {
		text, err := ConsoleTail(path, limit)
		require.NoError(t, err)
		return string(text)
	}
	assert.Empty(t, tail(100), "the guest has not run")

	for suffix, text := range map[string]string{".1": "first\n", ".0": "second\n", "": "third\n"} {
		require.NoError(t, os.WriteFile(path+suffix, []byte(text), 0o600))
		assert.True(t, IsConsole(ConsoleName+suffix))
	}
	assert.Equal(t, "first\nsecond\nthird\n", tail(100))
	assert.Equal(t, "ond\nthird\n", tail(10))
	assert.Equal(t, "rd\n", tail(3))

	require.NoError(t, os.Remove(path))
	assert.Equal(t, "first\nsecond\n", tail(100), "virtlogd has not yet begun the next part")
}
