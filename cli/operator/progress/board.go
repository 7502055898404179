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

// Board shows an operation's progress. In a pipe or a file, each change gets a line. On a terminal only
// outcomes get a line, and the work under way is in a block below them that is redrawn.
type Board struct {
	w         io.Writer
	Width     int
	lastLines map[string]string
	drawn     int
}

// NewBoard returns an empty board.
func NewBoard(w io.Writer) *Board {
	return &Board{w: w, Width: output.TerminalWidth(w), lastLines: map[string]string{}}
}

// Clear removes the block that Draw wrote.
func (b *Board) Clear() {
	if b.drawn > 0 {
		_, _ = fmt.Fprintf(b.w, "\x1b[%dA\x1b[J", b.drawn)
	}
	b.drawn = 0
}

// Line writes a permanent line, unless it repeats the last line that was written under the same key.
func (b *Board) Line(key, line string) {
	if b.lastLines[key] != line {
		b.lastLines[key] = line
		_, _ = fmt.Fprintln(b.w, time.Now().Format(time.TimeOnly), output.Printable(line))
	}
}

// Draw writes the block of live lines, with total below them. Clear removes it again.
func (b *Board) Draw(live []string, total string) {
	live = append(slices.Clone(live[:min(len(live), maxLive)]), total)
	for _, line := range live {
		_, _ = fmt.Fprintln(b.w, runewidth.Truncate(output.Printable(line), b.Width-1, "…"))
	}
	b.drawn = len(live)
}
