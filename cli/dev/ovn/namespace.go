package ovn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/ferry/ferry/internal/process"
)

// namespace is a network namespace that has no name. It lasts while this process holds it or another runs in it, so
// a cloud that is killed leaves none behind.
type namespace struct{ *os.File }

func namespaceOf(pid int) (namespace, error) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	return namespace{file}, err
}

func newNamespace() (namespace, error) {
	cmd := exec.Command("sleep", "infinity")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	child, err := process.Start(cmd)
	if errors.Is(err, os.ErrPermission) {
		return namespace{}, fmt.Errorf("this process may not make network namespaces: %w", err)
	} else if err != nil {
		return namespace{}, err
	}
	defer func() { _ = child.Stop(0) }()
	return namespaceOf(child.PID())
}

// pathOf is a short path by which other processes reach a file that this one holds open.
func pathOf(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }

// shell prepares a script to run in the namespace, shielded from the variables of any other OVN on the machine.
func (n namespace) shell(ctx context.Context, script string, env []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", "--net="+pathOf(n.File), "sh", "-ec", script)
	cmd.Dir, cmd.Env = "/", append([]string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}, env...)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) } // The script's children too.
	return cmd
}

func (n namespace) run(ctx context.Context, script string, env []string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	_, err := process.Output(n.shell(ctx, script, env))
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
