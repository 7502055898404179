package progress

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/ferry/ferry/cli/operator/output"
)

// maxLive keeps the redrawn lines within a small terminal.
const maxLive = 15

// Board shows an operation's progress. Each change is a line. On a terminal only outcomes are, above a block that is redrawn.
type Board struct {
	w     io.Writer
	Width int
	said  map[string]string
	drawn int
}

// NewBoard returns an empty board.
func NewBoard(w io.Writer) *Board {
	return &Board{w: w, Width: output.TerminalWidth(w), said: map[string]string{}}
}

// Clear removes the block that Draw wrote.
func (b *Board) Clear() {
	if b.drawn > 0 {
		_, _ = fmt.Fprintf(b.w, "\x1b[%dA\x1b[J", b.drawn)
	}
	b.drawn = 0
}

// Line writes a line that stays, unless it is the last one that was said under its key.
func (b *Board) Line(key, line string) {
	if b.said[key] != line {
		b.said[key] = line
		_, _ = fmt.Fprintln(b.w, time.Now().Format(time.TimeOnly), output.Printable(line))
	}
}

// Draw writes the block that clear takes away.
func (b *Board) Draw(live []string, total string) {
	live = append(slices.Clone(live[:min(len(live), maxLive)]), total)
	for _, line := range live {
		_, _ = fmt.Fprintln(b.w, runewidth.Truncate(output.Printable(line), b.Width-1, "…"))
	}
	b.drawn = len(live)
}
