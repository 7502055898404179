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
	// Down runs from the shutdown request until the guest ran again. Off is the last part of Down, in which the
	// guest was measured to be powered off. Each is nil if there was no such period.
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
	total := max(end.Sub(op.StartedAt), time.Millisecond)
	spanOf := func(from, to time.Time) span {
		// Even the briefest step gets a visible bar.
		const minWidth = 0.5
		start := min(max(100*float64(from.Sub(op.StartedAt))/float64(total), 0), 100-minWidth)
		width := min(max(100*float64(to.Sub(from))/float64(total), minWidth), 100-start)
		return span{percent(start), percent(width), max(to.Sub(from).Seconds(), 0)}
	}
	definition := operation.Of(cloud.Action(op.Action))
	t := timeline{Operation: op, Title: definition.Title, Seconds: total.Seconds()}
	var stopped, started time.Time
	for _, step := range op.Steps {
		stepEnd := *cmp.Or(step.FinishedAt, &end)
		row := stepRow{
			Step:    step,
			Span:    spanOf(step.StartedAt, stepEnd),
			Meaning: definition.Step(step.Name).Label,
			Tone:    stepTone(step),
		}
		row.Bytes = stepBytes(step, row.Span.Seconds)
		t.Rows = append(t.Rows, row)
		if move.WasRunning && definition.Step(step.Name).SwitchesPower {
			stopped, started = cmp.Or(stopped, step.StartedAt), stepEnd
		}
	}
	if !stopped.IsZero() {
		t.Down = new(spanOf(stopped, started))
		if move.OffSeconds > 0 && op.Action != string(cloud.ActionRevert) {
			t.Off = new(spanOf(started.Add(-time.Duration(move.OffSeconds*float64(time.Second))), started))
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
