package services

import (
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/ferry/ferry/internal/process"
)

const isolated = "FERRY_TEST_IN_NAMESPACES"

// Isolated reports whether this is the process that RunIsolated has started.
func Isolated() bool { return os.Getenv(isolated) != "" }

// RunIsolated runs a package's tests in new namespaces of the given kinds, and returns their exit code.
func RunIsolated(m *testing.M, namespaces uintptr) int {
	if Isolated() {
		return m.Run()
	}
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolated+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: namespaces}
	child, err := process.Start(cmd)
	if err != nil {
		log.Printf("%v (these tests need root, for their namespaces)", err)
		return 1
	}
	_ = child.Wait()
	return cmd.ProcessState.ExitCode()
}
