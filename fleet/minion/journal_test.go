package minion

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/cloud/execution"
)

func TestTheJournalOutlastsATornWriteAndForgetsOnlyWhatIsSafe(t *testing.T) {
	path, now := filepath.Join(t.TempDir(), "journal"), time.Now()
	reopen := func() *journal {
		j, err := openJournal(path)
		require.NoError(t, err)
		return j
	}
	old := now.Add(-2 * keepAfterExpiry)
	waiting := entry{
		Job: protocol.Job{ID: "waiting"}, Expires: old, Outcome: &execution.Outcome{Stdout: make([]byte, minCompaction)},
	}
	require.NoError(t, reopen().put(waiting))
	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, append(whole, whole[:len(whole)/2]...), 0o600))

	j := reopen()
	require.NoError(t, j.put(entry{Job: protocol.Job{ID: "expired"}, Expires: old, Acknowledged: true}))
	require.NoError(t, j.put(entry{Job: protocol.Job{ID: "recent"}, Expires: now, Acknowledged: true}))
	assert.Len(t, reopen().entries, 3)
	require.NoError(t, j.compact(now))
	require.NoError(t, j.put(entry{Job: protocol.Job{ID: "running"}}))
	assert.Equal(t, []string{"recent", "running", "waiting"}, slices.Sorted(maps.Keys(reopen().entries)))
	assert.Equal(t, waiting.Outcome, reopen().entries["waiting"].Outcome)
}

func TestStoredJournals(t *testing.T) {
	const first = `{"version":1,"job":{"id":"a","local":true},"expires":"2026-01-01T00:00:00Z","function":"cmd.run","boot_id":"b",` +
		`"outcome":{"status":"failed","exit_code":3,"stdout":"/w==","truncated":true}}` + "\n"
	load := func(content string) (*journal, error) {
		path := filepath.Join(t.TempDir(), "journal")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return openJournal(path)
	}
	j, err := load(first)
	require.NoError(t, err)
	assert.Equal(t, []entry{{
		Version:  1,
		Job:      protocol.Job{ID: "a", Local: true},
		Expires:  time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		Function: "cmd.run",
		BootID:   "b",
		Outcome: &execution.Outcome{
			Status: execution.TargetFailed, ExitCode: new(3), Stdout: []byte{0xff}, Truncated: true,
		},
	}}, j.unfinished())
	_, err = load(`{"version":2}` + "\n")
	assert.ErrorContains(t, err, "upgrade Ferry")
	_, err = load("spoilt\n" + first)
	assert.ErrorContains(t, err, "journal:1 is damaged")
}

func TestAJobThatCannotBeJournalledDoesNotStart(t *testing.T) {
	m, err := open(t.Context(), testConfig(t), quiet)
	require.NoError(t, err)
	require.NoError(t, os.Remove(m.path("journal")))
	order := protocol.Order{Function: "cmd.run", Args: [][]byte{[]byte("touch " + m.path("ran"))}, Timeout: time.Hour}
	assert.Contains(t, m.run(t.Context(), order, entry{}).Reason, "cannot write its journal")
	assert.NoFileExists(t, m.path("ran"))
}
