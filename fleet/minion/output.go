package minion

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/execution"
)

const (
	streamInterval = 250 * time.Millisecond
	// lingering is how long the output of a program that has exited is still read, for a `| tee` to catch up.
	lingering = 100 * time.Millisecond
)

// capture keeps the start of a stream, and takes the rest without keeping it.
type capture struct {
	limit int

	mu      sync.Mutex
	data    []byte
	dropped bool
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := min(len(p), c.limit-len(c.data))
	c.data, c.dropped = append(c.data, p[:kept]...), c.dropped || kept < len(p)
	return len(p), nil
}

// from needs no copy, since bytes are only ever appended.
func (c *capture) from(start int) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.data[start:]
}

func (c *capture) overflowed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dropped
}

// pipe carries one of a program's streams to a capture.
type pipe struct {
	w, r     *os.File
	captured chan struct{}
}

func openPipe(to *capture) (*pipe, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p := &pipe{w: w, r: r, captured: make(chan struct{})}
	go func() {
		defer func() { _ = r.Close() }()
		_, err := io.Copy(to, r)
		if err != nil {
			// A daemon holds the other end. What is in the pipe now is still the job's.
			_ = r.SetReadDeadline(time.Time{})
			_, _ = io.CopyN(to, r, p.buffered())
		}
		close(p.captured)
		_, _ = io.Copy(io.Discard, r) // closing would kill that daemon at its next write
	}()
	return p, nil
}

func (p *pipe) buffered() (n int64) {
	if raw, err := p.r.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			count, _ := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
			n = int64(count)
		})
	}
	return n
}

// name is what /proc/PID/fd shows for the pipe.
func (p *pipe) name() string {
	name, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", p.w.Fd()))
	return name
}

// finish returns once all that the program wrote has been captured.
func (p *pipe) finish() {
	_ = p.w.Close()
	_ = p.r.SetReadDeadline(time.Now().Add(lingering))
	<-p.captured
}

// stream sends new output while the job runs. A job that is quick sends none, only its result.
func (j *job) stream(ctx context.Context) {
	var sent [2]int
	for backoff.Sleep(ctx, streamInterval) == nil {
		output := protocol.Output{Job: j.Job}
		for i, c := range []*capture{&j.stdout, &j.stderr} {
			if data := c.from(sent[i]); len(data) > 0 {
				output.Chunks = append(output.Chunks, execution.Chunk{Stderr: c == &j.stderr, Start: sent[i], Data: data})
				sent[i] += len(data)
			}
		}
		if len(output.Chunks) > 0 {
			if _, err := j.ask(ctx, protocol.Request{Output: &output}); err != nil {
				return
			}
		}
	}
}
