package operator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATableWrapsToATerminalAndKeepsIDsWhole(t *testing.T) {
	const id = "6f1c2a9e-3d54-4b7a-9c01-5e8d7f20b4a3"
	wide := table{{"ID", "NAME", "WHY"}, {id, "数据库数据库数据库", "It is locked\x1b by its owner."}}
	assert.Equal(t, ""+
		"ID                                    NAME          WHY\n"+
		id+"  数据库数据库  It is locked\n"+
		"                                      数据库        by its\n"+
		"                                                    owner.\n", wide.within(60))
	assert.Contains(t, wide.String(), id+"  数据库数据库数据库  It is locked  by its owner.\n")
}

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
