package space_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/virt/space"
)

func TestHostsThatShareADirectorySeeEachOthersReservations(t *testing.T) {
	dir := t.TempDir()
	first, second := filepath.Join(dir, "first"), filepath.Join(dir, "second")
	one, other := &space.Reservations{Dirs: []string{dir}}, &space.Reservations{Dirs: []string{dir}}
	free, _, err := space.Measure(dir)
	require.NoError(t, err)
	most := free / 3 * 2

	require.NoError(t, one.Reserve(first, most))
	require.NoError(t, one.Reserve(first, most), "a repeat is not counted twice")
	require.NoError(t, os.WriteFile(first, make([]byte, 2<<20), 0o600))
	shortage, short := errors.AsType[*space.Shortage](other.Reserve(second, most))
	require.True(t, short)
	assert.Equal(t, most-space.Used(first), shortage.Reserved, "what has been written is no longer reserved")
	assert.NoFileExists(t, second+space.Suffix)

	require.NoError(t, space.Release(first))
	require.NoError(t, other.Reserve(second, most))
}
