package journal

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/wire"
)

func open(t *testing.T, dir string) *Journal {
	j, err := Open(dir)
	require.NoError(t, err)
	return j
}

func writeRecord(t *testing.T, dir, text string) string {
	path := filepath.Join(dir, "server.json")
	require.NoError(t, (&durable.DoubleBufferedFile{Path: path}).Write([]byte(text), true))
	return path
}

func TestAJournalOfALaterReleaseIsRefused(t *testing.T) {
	dir := t.TempDir()
	writeRecord(t, dir, `{"version": 8,"copies":"of another shape"}`)
	_, err := Open(dir)
	require.ErrorContains(t, err, "journal version 8, and this release knows only 1 to 7")
}

func TestAServerThatLeftLongAgoIsForgottenAndOneThatStayedIsNot(t *testing.T) {
	j := open(t, t.TempDir())
	for id, copies := range map[string][]Copy{"left": nil, "just left": nil, "stayed": {{ID: "1-1", Role: Active}}} {
		require.NoError(t, j.Entry(id).Update(func(r *Record) { r.Copies = copies }))
		if id != "just left" {
			require.NoError(t, os.Chtimes(j.Entry(id).file.Path, time.Time{}, time.Now().Add(-tombstoneLife-time.Hour)))
		}
	}
	assert.Equal(t, []string{"just left", "stayed"}, slices.Sorted(maps.Keys(open(t, j.dir).entries)))
}

const version1 = `{"version":1,"fence":{"generation":7,"epoch":1,"sequence":3},"copies":[` +
	`{"id":"1-1","dir":"a","tops":{"root":"root.qcow2"},"sealed":true,"quarantined":true},` +
	`{"id":"2-1","dir":"b","tops":{"root":"root.qcow2"},"sealed":true},` +
	`{"id":"3-1","dir":"b","tops":{"root":"root.1.qcow2"},"replaces":"2-1"},` +
	`{"id":"4-1","dir":"b","tops":{"root":"root.2.qcow2"},"replaces":"3-1"},` +
	`{"id":"5-1","dir":"c","tops":{"root":"root.qcow2"},"ticket":"t"},` +
	`{"id":"6-1","dir":"d"}]}`

func rolesOf(e *Entry) (roles []Role) {
	for _, c := range e.Copies() {
		roles = append(roles, c.Role)
	}
	return roles
}

func TestTheBooleansOfAnOlderRecordBecomeRolesAndHolders(t *testing.T) {
	dir := t.TempDir()
	writeRecord(t, dir, version1)
	entry := open(t, dir).Entry("server")
	assert.Equal(t, []Role{Quarantined, Sealed, Active, Incoming, Incoming, Incoming}, rolesOf(entry))
	assert.Equal(t, wire.Fence{Generation: 7, Epoch: 1, Sequence: 3}, entry.Record().Fence)
	assert.Equal(t, []Layer{
		{"a", "root.qcow2", []Holder{{Kind: QuarantineHolder, ID: "1-1"}}},
		{"b", "root.qcow2", []Holder{{Kind: RevertHolder, ID: "2-1"}}},
		{"b", "root.1.qcow2", []Holder{{Kind: GuestHolder, ID: "3-1"}}},
		{"b", "root.2.qcow2", []Holder{{Kind: GuestHolder, ID: "4-1"}}},
		{"c", "root.qcow2", []Holder{{Kind: GuestHolder, ID: "5-1"}}},
	}, entry.Record().Layers)
}

func TestAConversionThatIsCutOffAtAnyByteCanRunAgain(t *testing.T) {
	dir := t.TempDir()
	path := writeRecord(t, dir, version1)
	before, err := os.ReadFile(path)
	require.NoError(t, err)
	entry := open(t, dir).Entry("server")
	require.NoError(t, entry.Update(func(*Record) {}))
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Len(t, after, len(before), "the new record went into the other slot")

	versions := map[int]bool{}
	for cut := len(after) / 2; cut <= len(after); cut += 64 {
		require.NoError(t, os.WriteFile(path, slices.Concat(after[:cut], before[cut:]), 0o600))
		reopened := open(t, dir).Entry("server")
		assert.Equal(t, rolesOf(entry), rolesOf(reopened))
		versions[reopened.Record().Version] = true
	}
	assert.Equal(t, map[int]bool{1: true, version: true}, versions)
}

func TestOnlyTheListedChangesOfRoleAreStored(t *testing.T) {
	allowed := []string{
		"incoming>active", "incoming>sealed", "incoming>quarantined", "active>sealed", "active>quarantined",
		"sealed>active", "sealed>standby", "standby>quarantined", "sealed>quarantined",
	}
	roles := []Role{Incoming, Active, Sealed, Quarantined, Standby}
	j := open(t, t.TempDir())
	for _, from := range roles {
		for _, to := range append(roles, "", "unknown") {
			change := string(from + ">" + to)
			entry := j.Entry(change)
			c, err := entry.AddCopy(Copy{ID: "1-1", Role: map[Role]Role{Standby: Standby}[from]})
			require.NoError(t, cmp.Or(err, entry.UpdateCopy(&c, func(c *Copy) { c.Role = from })))
			err = entry.UpdateCopy(&c, func(c *Copy) { c.Role = to })
			if from == to || slices.Contains(allowed, change) {
				assert.NoError(t, err, change)
			} else {
				assert.ErrorContains(t, err, "is "+string(from)+", and cannot become", change)
				assert.Equal(t, []Role{from}, rolesOf(entry), change)
			}
		}
	}
}
