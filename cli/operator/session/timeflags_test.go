package session

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATimeToStopByIsTheNextOneOnTheClock(t *testing.T) {
	now := time.Date(2027, 1, 31, 22, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"05:00": "2027-02-01T04:00:00Z", "23:30": "2027-01-31T22:30:00Z", "90m": "2027-01-31T22:30:00Z",
		"2027-02-02 05:00": "2027-02-02T04:00:00Z", "2027-02-02T05:00:00Z": "2027-02-02T05:00:00Z",
	} {
		got, err := parseTime(text, now)
		require.NoError(t, err)
		assert.Equal(t, want, got.UTC().Format(time.RFC3339), text)
	}
	_, err := parseTime("dawn", now)
	require.ErrorContains(t, err, "05:00")
}
