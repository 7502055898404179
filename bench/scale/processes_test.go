//go:build bench

package scale_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

// stack is the processes of one cloud, grouped by a label such as "api" or "mariadb".
type stack struct {
	*driver
	t        *testing.T
	dir      string
	database *services.MariaDB
	broker   *services.RabbitMQ
	pids     map[string][]int
}

// backends are included in the CPU figures, but not in the memory figures.
var backends = []string{"mariadb", "rabbitmq"}

// newStack starts the backends with their defaults, under which each commit is flushed to disk.
func newStack(t *testing.T) *stack {
	s := &stack{t: t, dir: services.TempDir(t), database: services.StartMariaDB(t), broker: services.StartRabbitMQ(t)}
	s.pids = map[string][]int{"mariadb": {s.database.PID()}, "rabbitmq": {s.broker.PID()}}
	return s
}

func (s *stack) write(name, content string) string {
	path := filepath.Join(s.dir, name)
	require.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (s *stack) run(cmd *exec.Cmd) {
	cmd.Dir = s.dir
	output, err := process.Output(cmd)
	require.NoError(s.t, err, output)
}

// spawn runs a service until the test ends. If the test has failed, the end of the service's log is shown.
func (s *stack) spawn(label string, cmd *exec.Cmd) {
	log, err := os.CreateTemp(s.dir, label+"-*.log")
	require.NoError(s.t, err)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = s.dir, log, log, &syscall.SysProcAttr{Setsid: true}
	child, err := process.Start(cmd)
	require.NoError(s.t, errors.Join(err, log.Close()))
	s.pids[label] = append(s.pids[label], child.PID())
	s.t.Cleanup(func() {
		_ = syscall.Kill(-child.PID(), syscall.SIGKILL) // with its workers
		<-child.Done()
		if text, _ := os.ReadFile(log.Name()); s.t.Failed() {
			s.t.Logf("%s:\n%s", label, text[max(len(text)-1500, 0):])
		}
	})
}

// figures maps the label of a group of processes to a measurement.
type figures map[string]float64

func (f figures) total() (sum float64) {
	for _, value := range f {
		sum += value
	}
	return sum
}

func (f figures) String() string {
	var parts []string
	for _, label := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, fmt.Sprintf("%s %.1f", label, f[label]))
	}
	return fmt.Sprintf("%.1f (%s)", f.total(), strings.Join(parts, ", "))
}

// sum adds up a reading over each label's processes and their descendants.
func (s *stack) sum(read func(procfs.Proc, procfs.ProcStat) float64) figures {
	all, err := procfs.AllProcs()
	require.NoError(s.t, err)
	children := map[int][]int{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], p.PID)
		}
	}
	sums := figures{}
	for label, roots := range s.pids {
		for tree := slices.Clone(roots); len(tree) > 0; tree = append(tree[1:], children[tree[0]]...) {
			if p, err := procfs.NewProc(tree[0]); err == nil {
				stat, _ := p.Stat()
				sums[label] += read(p, stat)
			}
		}
	}
	return sums
}

// memory returns the proportional set size (PSS) of each group but the backends, in MiB.
func (s *stack) memory() figures {
	pss := s.sum(func(p procfs.Proc, _ procfs.ProcStat) float64 {
		rollup, _ := p.ProcSMapsRollup()
		return float64(rollup.Pss) / (1 << 20)
	})
	maps.DeleteFunc(pss, func(label string, _ float64) bool { return slices.Contains(backends, label) })
	return pss
}

// cost runs work, which does count things. It returns the milliseconds of CPU for each, and the rate.
func (s *stack) cost(count int, work func()) (cpu figures, perSecond float64) {
	read := func(_ procfs.Proc, stat procfs.ProcStat) float64 {
		// The CPU time of a child that has exited is recorded only in its parent's counters.
		stat.UTime += uint(stat.CUTime + stat.CSTime)
		return 1000 * stat.CPUTime()
	}
	before, began := s.sum(read), time.Now()
	work()
	perSecond, cpu = float64(count)/time.Since(began).Seconds(), s.sum(read)
	for label := range cpu {
		cpu[label] = (cpu[label] - before[label]) / float64(count)
		require.Greater(s.t, cpu[label], -0.001, "a process of %s has gone uncounted", label)
	}
	return cpu, perSecond
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }
