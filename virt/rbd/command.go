package rbd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/process"
)

// keyText matches a key, and whatever Ceph's parser of keyrings quotes in the place of one.
var keyText = regexp.MustCompile(`AQ[A-Za-z0-9+/]{30,}={0,2}|val=\S+`)

// logLine matches a report of progress, or a line of a library's log. The program's own words follow those.
var logLine = regexp.MustCompile(`(?m)\d{4}-\d\d-\d\dT\S+ [0-9a-f]+ +-?\d+ .*$|` +
	`[A-Z][a-z ]+: \d+% complete\.\.\.(failed\.)?`)

// Key reads the user's key from the keyring. Its error quotes nothing of that file.
func (p *Pool) Key(ctx context.Context) ([]byte, error) {
	if err := unix.Access(p.cfg.Keyring, unix.R_OK); err != nil {
		return nil, misconfigured(fmt.Errorf("ceph.rbd_keyring: %w", err))
	}
	if _, err := process.Find("ceph-authtool"); err != nil {
		return nil, misconfigured(err)
	}
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Timeout.Duration)
	defer cancel()
	text, err := process.Run(ctx, "ceph-authtool", p.cfg.Keyring, "--name", "client."+p.cfg.User, "--print-key")
	key, decodeErr := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || decodeErr != nil || len(key) == 0 {
		return nil, misconfigured(cmp.Or(ctx.Err(),
			fmt.Errorf("%s is not a keyring with a key for client.%s", p.cfg.Keyring, p.cfg.User)))
	}
	return key, nil
}

func misconfigured(cause error) error {
	return fault.Hide(fault.Refused, "the host cannot use Ceph", cause)
}

func (p *Pool) silent() error {
	return fault.New(fault.Refused, "Ceph has not answered in %s", p.cfg.Timeout).
		WithDetail("Ceph has not answered in %s (ceph.timeout); see `ceph status`", p.cfg.Timeout)
}

// watchdog returns a context that ends unless its timer is reset within the timeout.
func (p *Pool) watchdog(ctx context.Context) (context.Context, *time.Timer, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(p.cfg.Timeout.Duration, func() { cancel(p.silent()) })
	return ctx, timer, func() {
		timer.Stop()
		cancel(nil)
	}
}

// progressLog keeps a program's error output, and calls progressed for each report of progress in it.
type progressLog struct {
	text       strings.Builder
	progressed func()
}

func (l *progressLog) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("%")) {
		l.progressed()
	}
	return l.text.Write(data)
}

// run runs one of Ceph's programs as Ferry's user. It is killed once it has made no progress for the timeout, since
// Ceph's clients wait for a cluster that is down until it is back.
func (p *Pool) run(ctx context.Context, input, program string, args ...string) ([]byte, error) {
	path, err := process.Find(program)
	if err != nil {
		return nil, misconfigured(err)
	}
	ctx, timer, stop := p.watchdog(ctx)
	defer stop()
	var output bytes.Buffer
	complaint := progressLog{progressed: func() { timer.Reset(p.cfg.Timeout.Duration) }}
	login := []string{"--conf", p.cfg.Conf, "--id", p.cfg.User, "--keyring", p.cfg.Keyring}
	cmd := exec.CommandContext(ctx, path, append(login, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &output, &complaint
	// Ceph's own variables would override the settings.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "CEPH_") })
	child, err := process.Start(cmd)
	if err == nil {
		err = child.Wait()
	}
	switch {
	case err == nil:
		return output.Bytes(), nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	return nil, classify(program, cmp.Or(complaint.text.String(), err.Error()))
}

// classify reads a program's complaint. A missing keyring or pool gives the same errno as a missing image, and must
// not pass for one that has been deleted.
func classify(program, complaint string) error {
	words := strings.Fields(cmp.Or(strings.TrimSpace(logLine.ReplaceAllString(complaint, "")), complaint))
	text := keyText.ReplaceAllString(strings.Join(words, " "), "(hidden)")
	cause := fmt.Errorf("%s: %s", program, strings.TrimPrefix(text, program+": "))
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
	}
	switch {
	case has("couldn't connect", "error connecting", "error opening pool", "config file", "Error initializing"):
		return misconfigured(cause)
	case has("(2) No such file"):
		return fault.Hide(fault.NotFound, "the data is not in Ceph", cause)
	case has("(17) File exists"):
		return fault.Hide(fault.Conflict, "the name is taken in Ceph", cause)
	case has("(16) Device or resource busy", "still has watchers"):
		return fault.Hide(fault.Conflict, "the volume is still open in Ceph", cause)
	}
	return fault.Hide(fault.Refused, "Ceph has refused a request", cause)
}

// change runs rbd on images or snapshots of Ferry's, whose names end the command line.
func (p *Pool) change(ctx context.Context, command []string, names ...string) error {
	if err := checkNames(names...); err != nil {
		return err
	}
	_, err := p.run(ctx, "", "rbd", append(command, names...)...)
	return err
}

// ask runs a program and decodes its JSON.
func ask[Reply any](ctx context.Context, p *Pool, program string, args ...string) (reply Reply, _ error) {
	output, err := p.run(ctx, "", program, append(args, "--format", "json")...)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(output, &reply); err != nil {
		return reply, fmt.Errorf("the answer of %s %s: %w", program, args[0], err)
	}
	return reply, nil
}

func checkNames(names ...string) error {
	for _, name := range names {
		if _, ferrys := cloud.ParseRBDImage(name); !ferrys {
			return fault.New(fault.Invalid, "%q is no image that Ferry has made", name)
		}
	}
	return nil
}

func ignoreMissing(err error) error {
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	return err
}
