package process

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// started holds the pids of the children that Start has created. reap skips them, because exec.Cmd.Wait must
// collect their exit status.
var started = struct {
	sync.Mutex
	pids map[int]bool
}{pids: map[int]bool{}}

// ReapOrphans reaps this process's orphaned descendants in place of init, until ctx ends. QEMU detaches from
// libvirtd, which counts it as running until it is reaped. The init of some containers takes seconds to do
// that, or never does.
func ReapOrphans(ctx context.Context) {
	if lists, _ := filepath.Glob("/proc/self/task/*/children"); len(lists) == 0 {
		return // This kernel cannot list children, so they are left to init.
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	defer signal.Stop(exits)
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	for {
		select {
		case <-exits:
			reap()
		case <-ctx.Done():
			return
		}
	}
}

func reap() {
	started.Lock()
	defer started.Unlock()
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			pid, err := strconv.Atoi(field)
			if err == nil && !started.pids[pid] {
				_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
			}
		}
	}
}
