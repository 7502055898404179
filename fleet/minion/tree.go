package minion

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// maxSweeps ends the search among processes that cannot be stopped.
const maxSweeps = 100

// tree is a job's processes. One that has left the process group and lost its parent is still known
// by the mark in its environment, or by writing to the job's output.
type tree struct {
	// group is 0 and pipes is empty for a job of an earlier start.
	group int
	mark  []string
	pipes []string
}

// kill first stops every process, so that none can fork or orphan another while the rest are found.
func (t tree) kill() {
	found := map[int]bool{}
	for range maxSweeps {
		if !t.sweep(found) {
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

func (t tree) sweep(found map[int]bool) (more bool) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		// A job may have started this very minion.
		if err == nil && pid > 1 && pid != os.Getpid() && !found[pid] && t.holds(pid, found) {
			found[pid], more = true, true
			_ = syscall.Kill(pid, syscall.SIGSTOP)
		}
	}
	return more
}

func (t tree) holds(pid int, found map[int]bool) bool {
	dir := fmt.Sprint("/proc/", pid)
	// The name in brackets may hold anything. The state, the parent and the group follow it.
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
	if !slices.ContainsFunc(t.mark, func(variable string) bool { return !slices.Contains(environment, variable) }) {
		return true
	}
	return slices.ContainsFunc([]string{"/fd/1", "/fd/2"}, func(fd string) bool {
		name, err := os.Readlink(dir + fd)
		return err == nil && slices.Contains(t.pipes, name)
	})
}
