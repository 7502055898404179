package backup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db/backupdb"
)

func TestAScheduleFollowsItsZonesClocks(t *testing.T) {
	schedule := backupdb.Schedule{Cron: "30 2 * * *", TimeZone: "Europe/Berlin"}
	for after, want := range map[string]string{
		"2026-01-10T12:00:00Z": "2026-01-11T01:30:00Z",
		// The clocks skip 02:30 on the 29th of March, and repeat it on the 25th of October.
		"2026-03-28T12:00:00Z": "2026-03-30T00:30:00Z",
		"2026-10-24T12:00:00Z": "2026-10-25T00:30:00Z",
		"2026-10-25T00:30:00Z": "2026-10-25T01:30:00Z",
	} {
		from, err := time.Parse(time.RFC3339, after)
		require.NoError(t, err)
		next, err := nextRun(schedule, from)
		require.NoError(t, err)
		assert.Equal(t, want, next.Format(time.RFC3339))
	}
}
