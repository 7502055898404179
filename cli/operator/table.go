package operator

import (
	"io"
	"os"
	"strings"

	"github.com/google/uuid"
	"github.com/mattn/go-runewidth"
	"golang.org/x/term"
)

const (
	gap = 2
	// narrowest is the least that a column is squeezed to. An id is never broken.
	narrowest = 12
)

// table is rows of cells, to be shown in columns.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

// field adds a row of a name and a value, unless there is no value.
func (t *table) field(name, value string) {
	if value != "" {
		t.add(name, value)
	}
}

func (t table) String() string { return t.within(0) }

// terminalWidth is 0 for a pipe or a file, whose readers want one line for a row.
func terminalWidth(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok {
		return 0
	}
	width, _, _ := term.GetSize(int(file.Fd()))
	return max(width, 0)
}

// joinTables puts a blank line between tables that fit w.
func joinTables(w io.Writer, tables []table) string {
	texts := make([]string, len(tables))
	for i, t := range tables {
		texts[i] = t.within(terminalWidth(w))
	}
	return strings.Join(texts, "\n")
}

// within wraps the cells of the widest columns until the table fits a width, unless that is 0.
func (t table) within(width int) string {
	widths := t.widths(width)
	var text strings.Builder
	for _, row := range t {
		rest := make([]string, len(row))
		for i, cell := range row {
			rest[i] = printable(cell)
		}
		for first := true; first || strings.Join(rest, "") != ""; first = false {
			var line strings.Builder
			for i := range rest {
				var part string
				part, rest[i] = cut(rest[i], widths[i])
				line.WriteString(runewidth.FillRight(part, widths[i]+gap))
			}
			text.WriteString(strings.TrimRight(line.String(), " ") + "\n")
		}
	}
	return text.String()
}

func (t table) widths(width int) (widths []int) {
	var ids []bool
	for _, row := range t {
		for i, cell := range row {
			if i == len(widths) {
				widths, ids = append(widths, 0), append(ids, false)
			}
			widths[i], ids[i] = max(widths[i], runewidth.StringWidth(printable(cell))), ids[i] || uuid.Validate(cell) == nil
		}
	}
	for width > 0 {
		total, widest := -gap, -1
		for i, w := range widths {
			if total += w + gap; w > narrowest && (!ids[i] || w > len(uuid.Nil.String())) && (widest < 0 || w > widths[widest]) {
				widest = i
			}
		}
		if total <= width || widest < 0 {
			break
		}
		widths[widest]--
	}
	return widths
}

// cut takes as much of text as fits, up to a space if there is one.
func cut(text string, width int) (part, rest string) {
	if part = runewidth.Truncate(text, width, ""); part == text {
		return text, ""
	}
	if space := strings.LastIndexByte(text[:len(part)+1], ' '); space > 0 {
		part = text[:space]
	}
	return part, strings.TrimLeft(text[len(part):], " ")
}
