package pluginhost

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferry/ferry/internal/process"
)

const (
	maxAnswerBytes = 32 << 20
	// exitTimeout is how long to wait for a program to exit after it closes its output, so that the error can
	// include its exit status and its last message.
	exitTimeout = time.Second
)

// child is one run of a program.
type child struct {
	*process.Child
	questions, answers *os.File
	lines              *bufio.Scanner
	stderrLog          *stderrLog
}

func startChild(command []string, log *slog.Logger) (*child, error) {
	stdin, questions, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = stdin.Close() }()
	answers, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, questions.Close())
	}
	defer func() { _ = stdout.Close() }()
	c := &child{
		questions: questions, answers: answers, lines: bufio.NewScanner(answers), stderrLog: &stderrLog{log: log},
	}
	c.lines.Buffer(nil, maxAnswerBytes)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdin, stdout, c.stderrLog, exitTimeout
	c.Child, err = process.Start(cmd)
	if err != nil {
		return nil, errors.Join(err, questions.Close(), answers.Close())
	}
	return c, nil
}

func (c *child) exited() bool {
	select {
	case <-c.Done():
		return true
	default:
		return false
	}
}

// stop kills the program's whole process group.
func (c *child) stop() {
	if !c.exited() { // Once it has exited, its PID may belong to another process.
		_ = syscall.Kill(-c.PID(), syscall.SIGKILL)
	}
	_, _ = c.questions.Close(), c.answers.Close()
	_ = c.Stop(0)
}

// exchange sends a line and reads one. After an error the child must be stopped.
func (c *child) exchange(ctx context.Context, line []byte) ([]byte, error) {
	interrupt := context.AfterFunc(ctx, func() { _, _ = c.questions.Close(), c.answers.Close() })
	_, err := c.questions.Write(line)
	answered := err == nil && c.lines.Scan()
	switch {
	case !interrupt():
		return nil, ctx.Err()
	case answered:
		return c.lines.Bytes(), nil
	case errors.Is(c.lines.Err(), bufio.ErrTooLong):
		return nil, fmt.Errorf("its answer is longer than %d MiB", maxAnswerBytes>>20)
	}
	select {
	case <-c.Done():
		return nil, fmt.Errorf("it exited with no answer (%w)%s",
			cmp.Or(c.Wait(), errors.New("exit status 0")), c.stderrLog.lastMessage())
	case <-time.After(exitTimeout):
		return nil, errors.New("it closed its input or its output")
	}
}

// stderrLog logs what a program writes to its standard error, and keeps the last line.
type stderrLog struct {
	log  *slog.Logger
	last atomic.Pointer[string]
}

func (c *stderrLog) Write(text []byte) (int, error) {
	if said := string(bytes.TrimSpace(text)); said != "" {
		c.log.Info("a plugin says", "text", said)
		c.last.Store(new(said[strings.LastIndexByte(said, '\n')+1:]))
	}
	return len(text), nil
}

func (c *stderrLog) lastMessage() string {
	if last := c.last.Load(); last != nil {
		return fmt.Sprintf(", after saying %.500q", *last)
	}
	return ""
}
