package device

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/ferry/ferry/internal/process"
)

const (
	// exitOff is the exit code of the action status for a device that is off.
	exitOff = 2
	// maxOutput is how much is read of each of an agent's outputs, and maxQuoted how much of it an error quotes.
	maxOutput = 256 << 10
	maxQuoted = 500
)

// logPrefix is the time and the level that start the lines of an agent's log.
var logPrefix = regexp.MustCompile(`^[0-9-]+ [0-9:,]+ [A-Z]+: `)

type invocation struct {
	input string
	env   []string
}

type outcome struct {
	code           int
	stdout, stderr string
}

// Off cuts the power. Only IsOn confirms that.
func (d Device) Off(ctx context.Context) error {
	result, err := d.run(ctx, "off")
	if err == nil && result.code != 0 {
		return d.failure("off", result)
	}
	return err
}

// IsOn asks the device for its status, which changes nothing.
func (d Device) IsOn(ctx context.Context) (bool, error) {
	result, err := d.run(ctx, "status")
	switch {
	case err != nil:
		return false, err
	case result.code == 0:
		return true, nil
	// Python and the shell exit with the same code when they cannot run a script.
	case result.code == exitOff && (result.stderr == "" || strings.Contains(result.stdout, "Status: OFF")):
		return false, nil
	}
	return false, d.failure("status", result)
}

func (d Device) program() string { return filepath.Join(d.catalog.cfg.AgentsPath, d.Agent) }

func (d Device) run(ctx context.Context, action string) (outcome, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, d.Timeout,
		fmt.Errorf("%s got no answer to %q within %s", d.Agent, action, d.Timeout))
	defer cancel()
	described, err := d.describe(ctx)
	if err != nil {
		return outcome{}, err
	}
	call, err := d.prepare(described, action)
	if err != nil {
		return outcome{}, err
	}
	return d.execute(ctx, call)
}

// execute gives the agent no arguments, and none of the conductor's environment, which may hold passwords.
func (d Device) execute(ctx context.Context, call invocation) (outcome, error) {
	var stdout, stderr cappedOutput
	cmd := exec.CommandContext(ctx, d.program())
	cmd.Dir, cmd.Env = "/", append(call.env, "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C.UTF-8",
		"PYTHONWARNINGS=ignore")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(call.input), &stdout, &stderr
	// The agent's own children must end too, or one of them could cut the power later.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	child, err := process.Start(cmd)
	if err == nil {
		err = child.Wait()
	}
	if _, exited := errors.AsType[*exec.ExitError](err); ctx.Err() != nil {
		return outcome{}, context.Cause(ctx)
	} else if err != nil && !exited && !errors.Is(err, exec.ErrWaitDelay) {
		return outcome{}, fmt.Errorf("cannot run %s: %w", d.Agent, err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}, nil
}

// failure quotes the end of what the agent has printed, on one line and without the secrets.
func (d Device) failure(action string, result outcome) error {
	var lines []string
	for line := range strings.Lines(d.options.scrub(result.stdout + "\n" + result.stderr)) {
		words := strings.FieldsFunc(logPrefix.ReplaceAllString(line, ""), func(r rune) bool {
			return r == ' ' || !unicode.IsPrint(r)
		})
		if len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	said := []rune(strings.Join(slices.Compact(lines), "; "))
	if len(said) == 0 {
		said = []rune("it printed nothing")
	}
	return fmt.Errorf("%s failed at %q with exit code %d: %s", d.Agent, action, result.code,
		string(said[max(len(said)-maxQuoted, 0):]))
}

// cappedOutput keeps the start of an output.
type cappedOutput struct{ kept []byte }

func (c *cappedOutput) Write(p []byte) (int, error) {
	c.kept = append(c.kept, p[:min(len(p), maxOutput-len(c.kept))]...)
	return len(p), nil
}

// String drops a line that was cut short, since scrub would not know half a secret.
func (c *cappedOutput) String() string {
	if len(c.kept) < maxOutput {
		return string(c.kept)
	}
	return string(c.kept[:bytes.LastIndexByte(c.kept, '\n')+1]) + "…"
}
