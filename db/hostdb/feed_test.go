package hostdb

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/schema"
)

func TestAFeedMissesNoChangeOrSaysThatItHas(t *testing.T) {
	database, err := db.Open(t.Context(), "sqlite://"+filepath.Join(t.TempDir(), "ferry.db"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = database.Close() })
	_, err = schema.Migrate(t.Context(), database)
	require.NoError(t, err)
	var feed Feed
	read := database.Read(t.Context())
	commit := func(changes ...hostChange) {
		require.NoError(t, database.Tx(t.Context(), func(tx *gorm.DB) error { return tx.Create(&changes).Error }))
	}
	next := func(wantComplete bool) []string {
		hosts, complete, err := feed.Next(read)
		require.NoError(t, err)
		require.Equal(t, wantComplete, complete)
		return hosts
	}

	commit(hostChange{1, "before"}, hostChange{3, "before"})
	require.NoError(t, feed.Restart(read))
	assert.Empty(t, next(true))
	commit(hostChange{5, "overtaking"})
	assert.Equal(t, []string{"overtaking"}, next(true))
	commit(hostChange{2, "open at the restart"}, hostChange{4, "overtaken"}, hostChange{6, "next"})
	assert.Equal(t, []string{"open at the restart", "overtaken", "next"}, next(true))
	assert.Empty(t, next(true))

	commit(hostChange{7, "pruned"}, hostChange{20_000, "far ahead"})
	require.NoError(t, database.Tx(t.Context(), PruneChanges))
	assert.Equal(t, []string{"far ahead"}, next(false))
}
