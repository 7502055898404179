package pluginhost

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"sync"

	"github.com/ferry/ferry/scheduler/plugin"
)

// question is the JSON line that is sent to a program.
type question struct {
	ID int64 `json:"id"`
	// Kind is filter or weigh.
	Kind    string         `json:"kind"`
	Request plugin.Request `json:"request"`
	Hosts   []plugin.Host  `json:"hosts"`
}

// answer is the line that comes back. It has the question's id, and one of the other keys.
type answer struct {
	ID      int64               `json:"id"`
	Refused map[string]string   `json:"refused"`
	Weights map[string]*float64 `json:"weights"`
	Error   string              `json:"error"`
}

// program is a plugin in another process. After it has failed, the next question starts it again.
type program struct {
	command []string
	log     *slog.Logger

	// open is cancelled by close, which interrupts any question in progress.
	open     context.Context
	shutdown context.CancelFunc

	mu      sync.Mutex
	running *child
	asked   int64
}

func newProgram(command []string, log *slog.Logger) (*program, error) {
	if _, err := exec.LookPath(command[0]); err != nil {
		return nil, err
	}
	p := &program{command: command, log: log}
	p.open, p.shutdown = context.WithCancel(context.Background())
	return p, nil
}

func (p *program) close() {
	p.shutdown()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stop()
}

func (p *program) stop() {
	if p.running != nil {
		p.running.stop()
		p.running = nil
	}
}

func (p *program) ensureRunning() (err error) {
	if p.running != nil && p.running.exited() {
		p.stop()
	}
	err = p.open.Err()
	if err == nil && p.running == nil {
		p.running, err = startChild(p.command, p.log)
	}
	return err
}

func (p *program) filter(ctx context.Context, request plugin.Request, hosts []plugin.Host) ([]string, error) {
	a, err := p.ask(ctx, question{Kind: "filter", Request: request, Hosts: hosts})
	if err != nil {
		return nil, err
	}
	if a.Refused == nil {
		return nil, errors.New(`its answer has no "refused"; to pass every host, give {}`)
	}
	reasons := make([]string, len(hosts))
	for i, host := range hosts {
		if reason, refused := a.Refused[host.Name]; refused {
			reasons[i] = cmp.Or(reason, "it gave no reason")
		}
		delete(a.Refused, host.Name)
	}
	return reasons, rejectUnknownHosts(a.Refused)
}

func (p *program) weigh(ctx context.Context, request plugin.Request, hosts []plugin.Host) ([]float64, error) {
	a, err := p.ask(ctx, question{Kind: "weigh", Request: request, Hosts: hosts})
	if err != nil {
		return nil, err
	}
	weights := make([]float64, len(hosts))
	for i, host := range hosts {
		weight := a.Weights[host.Name]
		if weight == nil {
			return nil, fmt.Errorf(`its answer has no number for %s in "weights"`, host.Name)
		}
		weights[i] = *weight
		delete(a.Weights, host.Name)
	}
	return weights, rejectUnknownHosts(a.Weights)
}

func rejectUnknownHosts[V any](left map[string]V) error {
	for name := range left {
		return fmt.Errorf("its answer names %.100q, which is not a host that it was asked about", name)
	}
	return nil
}

// ask sends one question. After a failed exchange it stops the program, whose output may be out of step, so
// that no later decision reads this one's answer.
func (p *program) ask(ctx context.Context, q question) (a answer, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.open, cancel)()
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.ensureRunning(); err != nil {
		return a, err
	}
	p.asked++
	q.ID = p.asked
	a, err = p.roundTrip(ctx, q)
	if err != nil {
		p.stop()
	} else if a.Error != "" {
		err = fmt.Errorf("it reports: %.1000s", a.Error)
	}
	return a, err
}

func (p *program) roundTrip(ctx context.Context, q question) (a answer, err error) {
	line, err := json.Marshal(q)
	if err != nil {
		return a, err
	}
	line, err = p.running.exchange(ctx, append(line, '\n'))
	if err != nil {
		return a, err
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&a); err != nil {
		return a, fmt.Errorf("its answer %.200q cannot be read: %w", line, err)
	}
	if a.ID != q.ID || decoder.More() {
		return a, fmt.Errorf(`its answer %.200q is not one object with "id": %d`, line, q.ID)
	}
	return a, nil
}
