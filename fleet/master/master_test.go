package master

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

// fixture is a master with the minions a and b, each of which is running a script of its own.
type fixture struct {
	*master
	store *store.Store
	jobs  map[string]fleetdb.Job
}

func newFixture(t testing.TB) *fixture {
	ctx, cfg := t.Context(), config.Default()
	cfg.Master.StatePath = t.TempDir()
	database, err := db.Open(ctx, "sqlite://"+filepath.Join(t.TempDir(), "ferry.db"))
	require.NoError(t, err)
	_, err = schema.Migrate(ctx, database)
	require.NoError(t, err)
	s := &fixture{newMaster(ctx, cfg, slog.New(slog.DiscardHandler)), store.New(database, cfg), map[string]fleetdb.Job{}}
	t.Cleanup(func() { s.close(); assert.NoError(t, database.Close()) })
	require.NoError(t, s.restore())
	for _, name := range []string{"a", "b"} {
		key := store.KeyRef{Name: name, Fingerprint: name}
		_, err := s.store.Enrol(ctx, store.Applicant{KeyRef: key, Cluster: "default"}, 10)
		require.NoError(t, cmp.Or(err, s.store.Accept(ctx, cloud.Caller{}, []store.KeyRef{key})))
		_, err = s.store.AddScript(ctx, cloud.Caller{}, name, []byte("script of "+name))
		require.NoError(t, err)
		d, err := s.store.Submit(ctx, cloud.Caller{}, store.Spec{
			ID:       strings.Repeat(name, 8) + "-0000-0000-0000-000000000000",
			Target:   name,
			Function: protocol.ScriptRun,
			Args:     [][]byte{[]byte(name)},
			Timeout:  time.Hour,
		})
		require.NoError(t, err)
		_, err = s.store.Claim(ctx, &d.Job, store.Assignment{JobID: d.Job.ID, Minion: name}, name)
		require.NoError(t, err)
		s.jobs[name] = d.Job
	}
	s.cfg.Master.LostAfter.Duration = time.Hour
	d := newDispatcher(s.master, s.store, false)
	s.central.Store(d)
	s.started()
	require.NoError(t, d.poll(ctx, false))
	return s
}

// FuzzRequests checks that no request lets an accepted minion read or change anything of another minion's.
func FuzzRequests(f *testing.F) {
	s := newFixture(f)
	for _, job := range s.jobs {
		for _, request := range []protocol.Request{
			{}, {Script: job.ScriptDigest}, {Script: "../key.pem"},
			{Start: &protocol.Start{Grains: map[string]string{"id": "b"}}},
			{Output: &protocol.Output{Job: protocol.Job{ID: job.UUID}, Chunks: []execution.Chunk{{Data: []byte("x")}}}},
			{Output: &protocol.Output{Job: protocol.Job{ID: job.UUID, Local: true}}},
			{
				Result: &protocol.Result{
					Job: protocol.Job{ID: job.UUID}, Outcome: execution.Outcome{Status: execution.TargetQueued},
				},
			},
		} {
			seed, err := json.Marshal(request)
			require.NoError(f, err)
			f.Add(seed)
		}
	}
	a := &link{KeyRef: store.KeyRef{Name: "a", Fingerprint: "a"}, holder: "a"}
	before, err := s.store.Follow(f.Context(), s.jobs["b"].UUID, 0, 0)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var request protocol.Request
		if json.Unmarshal(encoded, &request) != nil {
			return
		}
		reply, err := s.answer(a, request)
		require.False(t, err != nil && fault.From(err).Kind == fault.Internal, err)
		require.Contains(t, []string{"", "script of a"}, string(reply.Script))
		after, err := s.store.Follow(t.Context(), s.jobs["b"].UUID, 0, 0)
		require.NoError(t, err)
		require.Equal(t, before.Targets, after.Targets)
		require.Empty(t, after.Chunks)
		own, err := s.store.Follow(t.Context(), s.jobs["a"].UUID, 0, 0)
		require.NoError(t, err)
		require.NotEqual(t, execution.TargetQueued, own.Targets[0].Status, "a minion cannot have a job sent again")
	})
}

// FuzzGreetings checks that no Hello gets an unknown key accepted.
func FuzzGreetings(f *testing.F) {
	s := newFixture(f)
	s.cfg.Master.MaxWaitingKeys = 20
	f.Add([]byte(`{"name": "a", "cluster": "default"}`))
	f.Add([]byte(`{"name": "new", "cluster": "default", "token": "' OR ''='"}`))
	f.Add([]byte(`{"name": "../a", "cluster": ""}`))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var hello protocol.Hello
		if json.Unmarshal(encoded, &hello) != nil {
			return
		}
		state, refusal := s.authorize(&link{KeyRef: store.KeyRef{Name: hello.Name, Fingerprint: "stranger"}}, hello)
		require.NotEqual(t, execution.KeyAccepted, state)
		require.True(t, fault.Is(refusal, fault.Forbidden) || fault.Is(refusal, fault.Refused), refusal)
	})
}

func TestMaintenanceExpiresOnlyJobsThatHaveEnded(t *testing.T) {
	s := newFixture(t)
	require.NoError(t, s.store.Finish(t.Context(), s.jobs["a"].UUID, "a", execution.Outcome{Status: execution.TargetOK}))
	left := func() (jobs, events int) {
		require.NoError(t, s.maintain(t.Context(), s.store))
		listed, _, err := s.store.Jobs(t.Context(), db.Page{})
		happened, eventsErr := s.store.Events(t.Context(), 0, 0)
		require.NoError(t, cmp.Or(err, eventsErr))
		return len(listed), len(happened)
	}
	jobs, events := left()
	assert.Equal(t, 2, jobs)
	assert.Positive(t, events)
	s.cfg.Master.KeepJobs.Duration = -time.Hour
	jobs, events = left()
	assert.Equal(t, 1, jobs)
	assert.Zero(t, events)
	assert.NoError(t, s.store.Finish(t.Context(), s.jobs["a"].UUID, "a", execution.Outcome{Status: execution.TargetOK}),
		"a result of an expired job is acknowledged")
}

func TestAStoredRosterOpens(t *testing.T) {
	cfg := config.Default()
	cfg.Master.StatePath = t.TempDir()
	m := newMaster(t.Context(), cfg, slog.New(slog.DiscardHandler))
	write := func(content string) { require.NoError(t, os.WriteFile(m.path("roster.json"), []byte(content), 0o600)) }
	write(
		`{"version":1,"cluster":"default","roster":{"revision":7,"minions":[{"name":"a","pillar":{"k":"v"},"cluster":"default","fingerprint":"f"}],"scripts":[]}}`,
	)
	require.NoError(t, m.restoreRoster())
	assert.True(t, m.accepts(store.KeyRef{Name: "a", Fingerprint: "f"}))
	assert.Equal(t, "v", m.roster.Find("a").Pillar["k"])
	write(`{"version":2}`)
	assert.ErrorContains(t, m.restoreRoster(), "upgrade Ferry")
}
