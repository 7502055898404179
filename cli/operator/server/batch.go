package server

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

const maxParallel = 64

// outcome is the result of a command for one of its servers.
type outcome struct {
	client.Request
	Name      string `json:"name"`
	ProjectID string `json:"project_id,omitempty"`
	Result    string `json:"result,omitempty"`
	Error     string `json:"error,omitempty"`
}

func outcomeOf(server client.Server) outcome {
	return outcome{Request: client.Request{ServerID: server.ID}, Name: server.Name, ProjectID: server.ProjectID}
}

// serverAction is what a command does to each server. send makes the request, and is nil in a dry run. result
// describes the server's state afterwards.
type serverAction struct {
	send   func(serverID string) (client.Request, error)
	result func(serverID string) (string, error)
}

func serverStatus(s *session.Session, serverID string) (string, error) {
	server, err := s.API.Server(s.Ctx, serverID)
	return server.Status, err
}

// batchProgress shows the progress of an action on several servers.
type batchProgress struct {
	mu           sync.Mutex
	board        *progress.Board
	live         []string
	ended, total int
}

// show updates the line of server i. On a terminal the line is shown only until that server has finished.
func (b *batchProgress) show(i int, line, detail string, finished bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.board.Clear()
	b.live[i] = line + detail
	if finished {
		b.live[i], b.ended = "", b.ended+1
	}
	if b.board.Width == 0 {
		b.board.Line(fmt.Sprint(i), line)
	}
	if b.board.Width > 0 && b.ended < b.total {
		b.board.Draw(slices.DeleteFunc(slices.Clone(b.live), func(line string) bool { return line == "" }),
			fmt.Sprintf("%d of %d servers done", b.ended, b.total))
	}
}

// forEach runs the action on each of the command's servers. A failure on one does not stop the others.
func forEach(s *session.Session, action serverAction) ([]outcome, error) {
	parallel, _ := s.Flags.GetInt("parallel")
	if parallel < 1 || parallel > maxParallel {
		return nil, fmt.Errorf("--parallel is %d, but must be between 1 and %d", parallel, maxParallel)
	}
	outcomes, err := selectServers(s, action.send != nil)
	if err != nil {
		return nil, err
	}
	b := &batchProgress{board: progress.NewBoard(s.Notes), live: make([]string, len(outcomes)), total: len(outcomes)}
	var running errgroup.Group
	running.SetLimit(parallel)
	for i := range outcomes {
		running.Go(func() error {
			o := &outcomes[i]
			if o.Error == "" {
				show := func(line, detail string) { b.show(i, o.Name+": "+line, detail, false) }
				if err := runAction(s, action, o, show); err != nil {
					o.Error = err.Error()
				}
			}
			if action.send != nil {
				b.show(i, o.Name+": "+map[bool]string{true: o.Result, false: "failed"}[o.Error == ""], "", true)
			}
			return nil
		})
	}
	return outcomes, running.Wait()
}

func runAction(s *session.Session, action serverAction, o *outcome, show func(line, detail string)) (err error) {
	if s.Ctx.Err() != nil {
		return errors.New("it was not begun")
	}
	if action.send != nil {
		request, err := action.send(o.ServerID)
		o.ID = request.ID
		if err != nil {
			return err
		} else if s.NoWait {
			o.Result = "accepted"
			return nil
		}
		_, err = s.API.Wait(s.Ctx, request, func(op client.Operation) {
			n := len(op.Steps)
			if n > 0 && op.Steps[n-1].FinishedAt == nil {
				step := op.Steps[n-1]
				show(strings.TrimSuffix(progress.StepName(step)+", "+step.Waiting, ", "), " "+progress.StepBytes(step))
			}
		})
		if s.Ctx.Err() != nil {
			return errors.New("stopped waiting; the work goes on")
		} else if err != nil {
			return err
		}
	}
	o.Result, err = action.result(o.ServerID)
	return err
}

// summarise prints a table of the outcomes. The error that it returns lists each distinct failure once, after
// the names of the servers that had it.
func summarise(s *session.Session, outcomes []outcome, asJSON any) error {
	t := output.Table{{"SERVER", "PROJECT", "RESULT"}}
	var causes []string
	failed, names := 0, map[string][]string{}
	for _, o := range outcomes {
		t.Add(o.Name, s.ProjectName(o.ProjectID), cmp.Or(o.Result, "failed"))
		if o.Error != "" {
			failed, names[o.Error] = failed+1, append(names[o.Error], output.Printable(o.Name))
			if len(names[o.Error]) == 1 {
				causes = append(causes, o.Error)
			}
		}
	}
	if err := s.Print(asJSON, t); err != nil || failed == 0 {
		return err
	}
	text := fmt.Sprintf("%d of %d servers failed", failed, len(outcomes))
	for _, cause := range causes {
		text += "\n" + natural.Abbreviate(names[cause]) + ": " + cause
	}
	return errors.New(text)
}

// actOnEach runs the action on each of the command's servers, and prints the summary.
func actOnEach(s *session.Session, action serverAction) error {
	outcomes, err := forEach(s, action)
	if err != nil {
		return err
	}
	return summarise(s, outcomes, outcomes)
}
