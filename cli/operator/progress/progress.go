// Package progress shows work that is under way. Not for import by other programs.
package progress

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
)

const (
	// barScale is the bar's total. The bar stays just below it until the work ends, because mpb removes a bar
	// that is full.
	barScale = 1000
	// plainInterval is how often a long step gets a progress line when the output is not a terminal.
	plainInterval = 5 * time.Second
)

// Follow waits for a request's work, and shows it on w as Watch does.
func Follow(ctx context.Context, api *client.Client, request client.Request, w io.Writer) (client.Operation, error) {
	watch, done := Watch(w)
	defer done()
	return api.Wait(ctx, request, watch)
}

// Watch returns a function that is given each state of an operation, and writes a line to w for each step as it
// ends. On a terminal the step under way has a bar, with its bytes and the time left, until done is called.
func Watch(w io.Writer) (watch func(client.Operation), done func()) {
	f := &follower{lines: w, lastWritten: time.Now()}
	if file, isFile := w.(*os.File); !isFile || !term.IsTerminal(int(file.Fd())) {
		return f.show, func() {}
	}
	f.caption.Store(&caption{})
	progress := mpb.New(mpb.WithOutput(w), mpb.WithWidth(24))
	f.lines, f.bar = progress, progress.AddBar(barScale, mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.Any(func(decor.Statistics) string { return f.caption.Load().before })),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return f.caption.Load().after })))
	return f.show, func() {
		f.bar.SetCurrent(barScale)
		progress.Wait()
	}
}

type caption struct{ before, after string }

type follower struct {
	lines   io.Writer
	bar     *mpb.Bar
	caption atomic.Pointer[caption]
	// ended counts the steps whose lines have been written.
	ended       int
	lastWritten time.Time
	// firstDone is the first nonzero byte count seen for the current step, and firstSeen is when it was seen.
	// timeLeft measures the rate from there.
	firstDone int64
	firstSeen time.Time
}

func (f *follower) show(op client.Operation) {
	for ; f.ended < len(op.Steps); f.ended++ {
		step := op.Steps[f.ended]
		if step.FinishedAt == nil {
			f.showRunning(step, operation.Of(cloud.Action(op.Action)).Step(step.Name).Label)
			return
		}
		outcome := StepBytes(step)
		if step.Error != "" {
			outcome = StepState(step)
		}
		// The command's own error will give the cause, so it is not repeated here. That holds for a failed
		// schedule even if the operation has not ended yet.
		if step.Error != "" && (step.Name == operation.StepSchedule || strings.Contains(op.Failure, step.Error)) {
			outcome = "failed"
		}
		f.write(fmt.Sprintf("%s%8s  %s", stepLabel(step), output.Seconds(Elapsed(step).Seconds()), outcome))
		f.firstDone = 0
	}
}

func (f *follower) write(line string) {
	_, _ = fmt.Fprintln(f.lines, strings.TrimRight(output.Printable(line), " "))
	f.lastWritten = time.Now()
}

func (f *follower) showRunning(step client.Step, label string) {
	status := cmp.Or(StepBytes(step)+f.timeLeft(step), output.Printable(label))
	if step.Waiting != "" {
		status = output.Printable(step.Waiting)
	}
	if f.bar != nil {
		f.caption.Store(&caption{stepLabel(step), " " + status})
		f.bar.SetCurrent(min(step.BytesDone*barScale/max(step.BytesTotal, 1), barScale-1))
	} else if time.Since(f.lastWritten) >= plainInterval {
		f.write(stepLabel(step) + "     ...  " + status)
	}
}

// timeLeft estimates how long the step still needs. It uses only this machine's clock, because the cloud's
// clock may differ.
func (f *follower) timeLeft(step client.Step) string {
	if f.firstDone == 0 || step.BytesDone < f.firstDone {
		f.firstDone, f.firstSeen = step.BytesDone, time.Now()
	}
	if step.BytesDone == f.firstDone || step.BytesDone >= step.BytesTotal {
		return ""
	}
	perByte := float64(time.Since(f.firstSeen)) / float64(step.BytesDone-f.firstDone)
	remaining := time.Duration(perByte * float64(step.BytesTotal-step.BytesDone)).Round(time.Second)
	return ", " + max(remaining, time.Second).String() + " left"
}

// StepName returns a step's name, with "undo" before it for an undo.
func StepName(step client.Step) string {
	if step.Undo {
		return "undo " + step.Name
	}
	return step.Name
}

func stepLabel(step client.Step) string {
	return fmt.Sprintf("  %-21s %-8s ", StepName(step), step.Host)
}

// StepBytes shows a step's progress, if it counts bytes.
func StepBytes(step client.Step) string {
	switch step.BytesTotal {
	case 0:
		return ""
	case step.BytesDone:
		return output.Size(step.BytesDone)
	}
	return output.Size(step.BytesDone) + " / " + output.Size(step.BytesTotal)
}

// StepState says whether a step is running, waiting, done or failed.
func StepState(step client.Step) string {
	switch {
	case step.Error != "":
		return "failed: " + step.Error
	case step.FinishedAt != nil:
		return "done"
	case step.Waiting != "":
		return step.Waiting
	}
	return "running"
}

// Elapsed is how long a step took, or has taken so far.
func Elapsed(step client.Step) time.Duration {
	if step.FinishedAt == nil {
		return time.Since(step.StartedAt)
	}
	return step.FinishedAt.Sub(step.StartedAt)
}
