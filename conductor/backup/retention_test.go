package backup

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/internal/wire"
)

func TestRetentionKeepsTheNewestOfEachPeriod(t *testing.T) {
	// Newest first, in UTC. The 5th of January 2026 is a Monday.
	times := []string{"02-02 23:30", "02-02 01:00", "02-01 12:00", "01-31 12:00", "01-05 12:00", "01-04 12:00"}
	var all []backupdb.Backup
	for _, text := range times {
		at, err := time.Parse("2006-01-02 15:04", "2026-"+text)
		require.NoError(t, err)
		all = append(all, backupdb.Backup{ID: text, ServerID: "a", CreatedAt: at})
	}
	all = append(all, backupdb.Backup{ID: "another server's only one", ServerID: "b"})
	east := time.FixedZone("east", 3600)
	for _, c := range []struct {
		keep wire.Retention
		zone *time.Location
		kept []int
	}{
		{wire.Retention{}, time.UTC, []int{0, 1, 2, 3, 4, 5}},
		{wire.Retention{Last: 2}, time.UTC, []int{0, 1}},
		{wire.Retention{Daily: 2}, time.UTC, []int{0, 2}},
		{wire.Retention{Daily: 2}, east, []int{0, 1}},
		{wire.Retention{Weekly: 4}, time.UTC, []int{0, 2, 4, 5}},
		{wire.Retention{Monthly: 1}, time.UTC, []int{0}},
		{wire.Retention{Last: 2, Monthly: 12}, time.UTC, []int{0, 1, 3}},
	} {
		want := []backupdb.Backup{}
		for i := range times {
			if !slices.Contains(c.kept, i) {
				want = append(want, all[i])
			}
		}
		assert.ElementsMatch(t, want, expired(all, c.keep, c.zone), "%+v in %s", c.keep, c.zone)
	}
}
