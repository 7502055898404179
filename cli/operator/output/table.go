// Package output formats tables, JSON and untrusted text for a terminal. Not for import by other programs.
package output

import (
	"io"
	"os"
	"strings"

	"github.com/google/uuid"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"golang.org/x/term"
)

const (
	columnGap = 2
	// minColumnWidth is the narrowest that wrapping makes a column. A UUID is never wrapped.
	minColumnWidth = 12
)

// Table is rows of cells, to be shown in columns.
type Table [][]string

// Add adds a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

// Field adds a row of a name and a value, unless there is no value.
func (t *Table) Field(name, value string) {
	if value != "" {
		t.Add(name, value)
	}
}

func (t Table) String() string { return t.render(0) }

// TerminalWidth returns the width of the terminal behind w. It returns 0 for a pipe or a file, whose readers
// expect each row on one line.
func TerminalWidth(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok {
		return 0
	}
	width, _, _ := term.GetSize(int(file.Fd()))
	return max(width, 0)
}

// JoinTables renders the tables to fit the width of w, with a blank line between them.
func JoinTables(w io.Writer, tables []Table) string {
	texts := make([]string, len(tables))
	for i, t := range tables {
		texts[i] = t.render(TerminalWidth(w))
	}
	return strings.Join(texts, "\n")
}

// render wraps the cells of the widest columns until the table fits width. A width of 0 wraps nothing.
func (t Table) render(width int) string {
	if len(t) == 0 {
		return ""
	}
	writer := table.NewWriter()
	writer.SetStyle(table.Style{Box: table.BoxStyle{PaddingRight: strings.Repeat(" ", columnGap)}})
	writer.SuppressTrailingSpaces()
	var columns []table.ColumnConfig
	for i, limit := range t.widths(width) {
		columns = append(columns, table.ColumnConfig{Number: i + 1, WidthMax: limit, WidthMaxEnforcer: wrap})
	}
	writer.SetColumnConfigs(columns)
	for _, cells := range t {
		row := make(table.Row, len(cells))
		for i, cell := range cells {
			row[i] = Printable(cell)
		}
		writer.AppendRow(row)
	}
	return writer.Render() + "\n"
}

// wrap leaves a cell that fits as it is, since wrapping would also collapse its spaces.
func wrap(cell string, width int) string {
	if text.StringWidth(cell) <= width {
		return cell
	}
	return text.WrapSoft(cell, width)
}

func (t Table) widths(width int) (widths []int) {
	var ids []bool
	for _, row := range t {
		for i, cell := range row {
			if i == len(widths) {
				widths, ids = append(widths, 0), append(ids, false)
			}
			widths[i] = max(widths[i], text.StringWidth(Printable(cell)))
			ids[i] = ids[i] || uuid.Validate(cell) == nil
		}
	}
	for width > 0 {
		total, widest := -columnGap, -1
		for i, w := range widths {
			total += w + columnGap
			if w > minColumnWidth && (!ids[i] || w > len(uuid.Nil.String())) && (widest < 0 || w > widths[widest]) {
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
