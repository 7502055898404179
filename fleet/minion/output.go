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
	// drainTimeout is how long a program's output is still read after it has exited, so that a `| tee` can
	// catch up.
	drainTimeout = 100 * time.Millisecond
)

// capture keeps the first limit bytes of a stream, and discards the rest.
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

// from returns the output from an offset on. It need not copy the bytes, because they are only ever appended
// to.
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
			// The deadline has passed, so a daemon that the job started still holds the other end. What is in the
			// pipe now still counts as the job's output.
			_ = r.SetReadDeadline(time.Time{})
			_, _ = io.CopyN(to, r, p.buffered())
		}
		close(p.captured)
		// The pipe stays open, because closing it would kill such a daemon at its next write.
		_, _ = io.Copy(io.Discard, r)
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
	_ = p.r.SetReadDeadline(time.Now().Add(drainTimeout))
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
			if _, err := j.callMaster(ctx, protocol.Request{Output: &output}); err != nil {
				return
			}
		}
	}
}
