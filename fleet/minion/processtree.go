package minion

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// maxScans ends the search if processes that cannot be stopped keep starting new ones.
const maxScans = 100

// processTree finds a job's processes. A process that has left the process group and lost its parent is still
// recognised by the job's variables in its environment, or because it writes to the job's output.
type processTree struct {
	// group is 0 and pipes is empty if the job is left from an earlier run of the minion.
	group int
	env   []string
	pipes []string
}

// kill first stops every process, so that none can fork or orphan another while the rest are found.
func (t processTree) kill() {
	found := map[int]bool{}
	for range maxScans {
		if !t.scan(found) {
			break
		}
	}
	for pid := range found {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	if t.group != 0 {
		_ = syscall.Kill(-t.group, syscall.SIGKILL)
	}
}

func (t processTree) scan(found map[int]bool) (more bool) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		// The minion skips itself, because a job may have started it.
		if err == nil && pid > 1 && pid != os.Getpid() && !found[pid] && t.contains(pid, found) {
			found[pid], more = true, true
			_ = syscall.Kill(pid, syscall.SIGSTOP)
		}
	}
	return more
}

func (t processTree) contains(pid int, found map[int]bool) bool {
	dir := fmt.Sprint("/proc/", pid)
	// In the stat file, the name in parentheses may hold any characters. The state, the parent and the process
	// group follow it.
	stat := readText(dir + "/stat")
	var state string
	var parent, group int
	if _, err := fmt.Sscan(stat[strings.LastIndexByte(stat, ')')+1:], &state, &parent, &group); err != nil {
		return false
	}
	if found[parent] || t.group != 0 && group == t.group {
		return true
	}
	environment := strings.Split(readText(dir+"/environ"), "\x00")
	if !slices.ContainsFunc(t.env, func(variable string) bool { return !slices.Contains(environment, variable) }) {
		return true
	}
	return slices.ContainsFunc([]string{"/fd/1", "/fd/2"}, func(fd string) bool {
		name, err := os.Readlink(dir + fd)
		return err == nil && slices.Contains(t.pipes, name)
	})
}
