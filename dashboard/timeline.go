package dashboard

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
)

// timeline is one operation's steps on a common scale.
type timeline struct {
	client.Operation
	Title   string
	Seconds float64
	Rows    []stepRow
	// Down runs from the request to shut down until the guest ran again. Off is the measured end of
	// that, in which it had no power. Each is nil where there is none.
	Down, Off *span
}

// span is a stretch of a timeline. From and Width are percentages, as SVG takes them.
type span struct {
	From, Width string
	Seconds     float64
}

type stepRow struct {
	client.Step
	Span                 span
	Meaning, Tone, Bytes string
}

func newTimeline(move client.Move, op client.Operation, now time.Time) timeline {
	end := *cmp.Or(op.FinishedAt, &now)
	whole := max(end.Sub(op.StartedAt), time.Millisecond)
	place := func(from, to time.Time) span {
		// Even the briefest step gets a sliver.
		const sliver = 0.5
		start := min(max(100*float64(from.Sub(op.StartedAt))/float64(whole), 0), 100-sliver)
		width := min(max(100*float64(to.Sub(from))/float64(whole), sliver), 100-start)
		return span{percent(start), percent(width), max(to.Sub(from).Seconds(), 0)}
	}
	described := operation.Of(cloud.Action(op.Action))
	t := timeline{Operation: op, Title: described.Title, Seconds: whole.Seconds()}
	var stopped, started time.Time
	for _, step := range op.Steps {
		stepEnd := *cmp.Or(step.FinishedAt, &end)
		row := stepRow{
			Step: step, Span: place(step.StartedAt, stepEnd), Meaning: described.Step(step.Name).Label, Tone: stepTone(step),
		}
		row.Bytes = stepBytes(step, row.Span.Seconds)
		t.Rows = append(t.Rows, row)
		if move.WasRunning && described.Step(step.Name).SwitchesPower {
			stopped, started = cmp.Or(stopped, step.StartedAt), stepEnd
		}
	}
	if !stopped.IsZero() {
		t.Down = new(place(stopped, started))
		if move.OffSeconds > 0 && op.Action != string(cloud.ActionRevert) {
			t.Off = new(place(started.Add(-time.Duration(move.OffSeconds*float64(time.Second))), started))
		}
	}
	return t
}

func percent(n float64) string { return fmt.Sprintf("%.2f%%", n) }

func stepTone(step client.Step) string {
	switch {
	case step.Error != "":
		return "bad"
	case step.FinishedAt == nil:
		return "busy"
	case step.Undo:
		return "plain"
	}
	return "good"
}

func stepBytes(step client.Step, elapsed float64) string {
	if step.BytesTotal == 0 {
		return ""
	}
	text := size(step.BytesDone)
	if step.BytesDone < step.BytesTotal {
		text += " of " + size(step.BytesTotal)
	}
	if step.BytesDone > 0 && elapsed > 0 {
		text += " at " + size(int64(float64(step.BytesDone)/elapsed)) + "/s"
	}
	return text
}
