package operator

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/ferry/ferry/client"
)

// maxLive keeps the redrawn lines within a small terminal.
const maxLive = 15

// board shows an operation's progress. Each change is a line. On a terminal only outcomes are, above a block that is redrawn.
type board struct {
	w     io.Writer
	width int
	said  map[string]string
	drawn int
}

func newBoard(w io.Writer) *board {
	return &board{w: w, width: terminalWidth(w), said: map[string]string{}}
}

func (b *board) clear() {
	if b.drawn > 0 {
		_, _ = fmt.Fprintf(b.w, "\x1b[%dA\x1b[J", b.drawn)
	}
	b.drawn = 0
}

func (b *board) show(op client.HostOperation) {
	b.clear()
	var live []string
	tell := func(key, line, detail string, over bool) {
		if !over && b.width > 0 {
			live = append(live, line+detail)
		} else {
			b.say(key, line)
		}
	}
	done := 0
	for _, turn := range op.Hosts {
		line := strings.TrimSuffix(fmt.Sprintf("%s: %s, %s", turn.Host, turn.Phase, turn.Waiting), ", ")
		if turn.Problem != "" {
			line = fmt.Sprintf("%s: failed at %s", turn.Host, turn.Phase)
		}
		over := turn.Phase == "done" || turn.Phase == "removed" || turn.Problem != ""
		if !over && turn.Phase != "waiting" {
			tell(turn.Host, line, "", false)
		}
		for _, m := range op.Moves {
			if m.Host == turn.Host && m.EarlierFailure != "" {
				tell("earlier"+m.ServerID+m.Host, "  "+m.Name+", at an earlier try: "+m.EarlierFailure, "", true)
			}
			if m.Host == turn.Host && m.Phase != "planned" && m.Phase != "blocked" {
				line, detail := describeTrip(m)
				tell(m.ServerID+m.Host+m.Destination+map[bool]string{true: m.MoveID}[m.Phase == "failed"], line, detail, m.Phase == "moved" || m.Phase == "failed")
			}
		}
		if over {
			done++
			tell(turn.Host, line, "", true)
		}
	}
	if b.width == 0 || op.FinishedAt != nil {
		return
	}
	planned := len(slices.DeleteFunc(slices.Clone(op.Moves), func(m client.HostMove) bool { return m.Phase != "planned" }))
	b.draw(live, fmt.Sprintf("%s: %d of %d hosts done, %d moves still to begin", op.State, done, len(op.Hosts), planned))
}

// say writes a line that stays, unless it is the last one that was said under its key.
func (b *board) say(key, line string) {
	if b.said[key] != line {
		b.said[key] = line
		_, _ = fmt.Fprintln(b.w, time.Now().Format(time.TimeOnly), printable(line))
	}
}

// draw writes the block that clear takes away.
func (b *board) draw(live []string, total string) {
	live = append(slices.Clone(live[:min(len(live), maxLive)]), total)
	for _, line := range live {
		_, _ = fmt.Fprintln(b.w, runewidth.Truncate(printable(line), b.width-1, "…"))
	}
	b.drawn = len(live)
}

func describeTrip(m client.HostMove) (line, detail string) {
	line = fmt.Sprintf("  %s, %s to %s: %s", m.Name, m.Source, cmp.Or(m.Destination, "nowhere"), strings.ReplaceAll(m.Phase, "_", " "))
	if m.Phase == "moved" && m.Restarts {
		line += ", off for " + seconds(m.OffSeconds)
	} else if m.Step != nil && m.Step.Waiting != "" {
		line += ", " + m.Step.Waiting
	} else if m.Step != nil {
		detail = ", " + stepName(*m.Step) + " " + stepBytes(*m.Step)
	}
	return line, detail
}
