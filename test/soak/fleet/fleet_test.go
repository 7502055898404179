//go:build soak

package fleet_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/test/fleet/rig"
	"github.com/ferry/ferry/test/services"
)

const (
	clusters, minionsEach = 2, 125
	submitters            = 3
	// jobsPerFault ties the faults to the work done, so that a slow machine meets as many.
	jobsPerFault = 3
)

func TestMain(m *testing.M) { rig.Main(m) }

type soak struct {
	*rig.Cloud
	t         *testing.T
	startLogs string
	masters   []*rig.Role
	networks  []*services.Proxy
	// spawned holds the minions that run in their own processes, and so can be killed.
	spawned []*rig.Role
}

func setting(t *testing.T, name string, otherwise uint64) uint64 {
	value, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fmt.Sprint(otherwise)), 10, 64)
	require.NoError(t, err, name)
	return value
}

// Each execution appends its job's id to a file of its minion's, so starts are counted outside Ferry.
func TestAHundredThousandExecutions(t *testing.T) {
	seed, jobs := setting(t, "SEED", rand.Uint64()), int(setting(t, "EXECUTIONS", 100_000))/(clusters*minionsEach)
	t.Log("SEED", seed)
	s := start(t)
	command := "echo $FERRY_JOB_ID >> '" + s.startLogs + "'/$FERRY_MINION_ID; echo $FERRY_MINION_ID $FERRY_JOB_ID"
	_, err := s.API.AddScript(t.Context(), "count", []byte(command))
	require.NoError(t, err)

	began, reports, ended := time.Now(), make([]client.JobReport, jobs), make(chan struct{}, jobs)
	group, ctx := errgroup.WithContext(t.Context())
	var next atomic.Int64
	for range submitters {
		group.Go(func() (err error) {
			for i := int(next.Add(1) - 1); i < jobs && err == nil; i = int(next.Add(1) - 1) {
				request := client.JobRequest{ID: uuid.NewString(), Target: "*", Function: "cmd.run", Args: []string{command}}
				switch i % 10 {
				case 0:
					request.Function, request.Args = "script.run", []string{"count"}
				case 1:
					request.Batch = "40%"
				case 2: // long enough to stream, and to be cut in the middle
					request.Args[0] += "; sleep 0.4"
				}
				reports[i], err = s.run(ctx, request)
				ended <- struct{}{}
			}
			return err
		})
	}
	go func() { _ = group.Wait(); close(ended) }()
	random, faults, done := rand.New(rand.NewPCG(seed, 0)), map[string]int{}, 0
	for range ended {
		done++
		if done%jobsPerFault == 0 && next.Load() < int64(jobs) {
			faults[s.injectFault(random, done/jobsPerFault)]++
		}
		if done%(max(jobs/10, 1)) == 0 {
			t.Logf("%d of %d jobs after %v", done, jobs, time.Since(began).Round(time.Second))
		}
	}
	require.NoError(t, group.Wait())
	t.Log("faults:", faults)
	t.Log("outcomes:", s.check(reports))
}

func start(t *testing.T) *soak {
	// The timeouts are long, so that no execution can be excused as undelivered or as lost with an absent
	// minion.
	s := &soak{Cloud: rig.Start(t, "fleet.deadline=30m", "master.lost_after=30m"), t: t, startLogs: t.TempDir()}
	for i := range clusters {
		c := s.NewCluster(t, fmt.Sprint("cluster", i+1))
		s.masters = append(s.masters, c.Master.Spawn())
		for j := range minionsEach {
			if j%25 == 0 {
				s.networks = append(s.networks, services.StartProxy(t, c.Master.Config.Master.Listen))
			}
			m := c.NewMinion(fmt.Sprint(c.Name, "-host", j+1), "minion.master="+s.networks[len(s.networks)-1].Address)
			c.Accept(m)
			if j == 0 {
				s.spawned = append(s.spawned, m.Spawn())
			} else {
				m.Start()
			}
		}
	}
	return s
}

// run starts a job and waits for it, and retries for as long as the database is down. The job's fixed id
// makes a retry safe.
func (s *soak) run(ctx context.Context, request client.JobRequest) (report client.JobReport, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for {
		_, err = s.API.StartJob(ctx, request)
		if err == nil {
			report, err = s.API.WaitJob(ctx, request.ID, nil)
		}
		refusal, refused := errors.AsType[*client.Error](err)
		if !refused || refusal.Status != http.StatusServiceUnavailable {
			return report, err
		}
	}
}

// injectFault injects one fault and returns its kind. The broker and the database take seconds to restart, so
// they are killed in fixed rounds and not at random.
func (s *soak) injectFault(random *rand.Rand, round int) string {
	// The delay puts the fault in the middle of the other jobs.
	time.Sleep(time.Duration(random.Int64N(int64(200 * time.Millisecond))))
	n := random.IntN(10)
	switch {
	case round%45 == 5:
		s.Broker.Kill(s.t)
		s.Broker.Start(s.t)
		return "broker killed"
	case round%70 == 25:
		s.Database.Kill(s.t)
		s.Database.Start(s.t)
		return "database killed"
	case n < 4:
		master := s.masters[random.IntN(len(s.masters))]
		master.Kill()
		master.Spawn()
		return "master killed"
	case n < 6:
		minion := s.spawned[random.IntN(len(s.spawned))]
		minion.Kill()
		minion.Spawn()
		return "minion killed"
	}
	for _, network := range s.networks {
		if random.IntN(2) == 0 {
			network.Cut()
		}
	}
	return "connections cut"
}

func (s *soak) check(reports []client.JobReport) map[string]int {
	starts, outcomes := map[string]int{}, map[string]int{}
	startLogs, err := os.ReadDir(s.startLogs)
	require.NoError(s.t, err)
	for _, startLog := range startLogs {
		ids, err := os.ReadFile(filepath.Join(s.startLogs, startLog.Name()))
		require.NoError(s.t, err)
		for id := range strings.Lines(string(ids)) {
			starts[startLog.Name()+" "+id]++
		}
	}
	for _, report := range reports {
		require.Len(s.t, report.Results, clusters*minionsEach)
		for _, r := range report.Results {
			execution := r.Minion + " " + report.Job.ID + "\n"
			outcomes[r.Status]++
			if r.Status == "unknown" {
				require.True(s.t, slices.ContainsFunc(s.spawned, func(m *rig.Role) bool { return m.Name() == r.Minion }),
					"%s was lost: %s", execution, r.Reason)
				require.Equal(s.t, "the minion died while it ran", r.Reason, execution)
				require.LessOrEqual(s.t, starts[execution], 1, "%s started twice", execution)
			} else {
				require.Equal(s.t, "ok "+execution, r.Status+" "+string(r.Stdout), r.Reason)
				require.Equal(s.t, 1, starts[execution], "the starts of %s", execution)
			}
			delete(starts, execution)
		}
	}
	assert.Empty(s.t, starts, "these started, and no job asked for them")
	return outcomes
}
