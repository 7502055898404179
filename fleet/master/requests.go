package master

import (
	"fmt"
	"slices"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

const (
	maxGrains = 200
	// chunkCost is added to the size of each chunk of output, so that the limit also stops a flood of empty
	// chunks.
	chunkCost = 64
)

// answer serves a minion's request. The minion is identified by its connection, so a request can affect only
// that minion and its own jobs.
func (m *master) answer(l *link, request protocol.Request) (reply protocol.Reply, err error) {
	switch {
	case request.Start != nil:
		err = m.handleStart(l, request.Start.Grains)
	case request.Output != nil:
		err = m.handleOutput(l, request.Output)
	case request.Result != nil:
		err = m.handleResult(l, request.Result)
	case request.Script != "":
		reply.Script, err = m.serveScript(l, request.Script)
	default:
		err = fault.New(fault.NotImplemented, "this master does not know the request")
	}
	return reply, err
}

func (m *master) handleStart(l *link, grains map[string]string) error {
	if len(grains) == 0 || len(grains) > maxGrains {
		return fault.New(fault.Invalid, "a minion must have between 1 and %d grains", maxGrains)
	}
	if err := cloud.CheckPairs("the grains", grains); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.links[l.Name] == l {
		l.grains = grains
		m.queuePresence(l, true)
	}
	return nil
}

func (m *master) dispatcherOf(job protocol.Job) (*dispatcher, error) {
	if job.Local {
		return m.local.Load(), nil
	}
	_, err := m.centralStore()
	return m.central.Load(), err
}

func (m *master) handleOutput(l *link, output *protocol.Output) error {
	d, err := m.dispatcherOf(output.Job)
	if err != nil {
		return err
	}
	t := d.findClaimed(l, func(t *task) bool { return t.job.UUID == output.Job.ID })
	if t == nil {
		return fault.New(fault.NotFound, "the job is not running on this minion")
	}
	cost := 0
	for _, chunk := range output.Chunks {
		cost += chunkCost + len(chunk.Data)
	}
	streamed := t.streamed.Add(int64(cost))
	negativeStart := slices.ContainsFunc(output.Chunks, func(c execution.Chunk) bool { return c.Start < 0 })
	if streamed > 4*config.MaxJobOutput || negativeStart {
		return fault.New(fault.TooLarge, "the rest of the output must come with the result")
	}
	return d.store.AddOutput(m.alive, output.Job.ID, l.Name, output.Chunks)
}

// handleResult truncates a result that is too large. If it were refused, the minion would keep offering it
// for ever.
func (m *master) handleResult(l *link, result *protocol.Result) error {
	d, err := m.dispatcherOf(result.Job)
	if err != nil || d == nil {
		return err
	}
	o := result.Outcome
	if !o.Status.Final() {
		o.Status, o.Reason = execution.TargetUnknown, fmt.Sprintf("the minion reported the status %.40q", o.Status)
	}
	o.Reason = fmt.Sprintf("%.2000s", o.Reason)
	for _, stream := range []*[]byte{&o.Stdout, &o.Stderr} {
		if len(*stream) > config.MaxJobOutput {
			*stream, o.Truncated = (*stream)[:config.MaxJobOutput], true
		}
	}
	return d.store.Finish(m.alive, result.Job.ID, l.Name, o)
}

func (m *master) serveScript(l *link, digest string) ([]byte, error) {
	for _, d := range []*dispatcher{m.central.Load(), m.local.Load()} {
		if d.findClaimed(l, func(t *task) bool { return t.job.ScriptDigest == digest }) != nil {
			return m.script(digest)
		}
	}
	// The error tells the minion to try again, because a master that has just started may not have read its
	// jobs yet.
	return nil, fault.New(fault.Unavailable, "no running job of this minion names that script")
}
