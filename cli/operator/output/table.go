// Package output formats tables, JSON and other people's text for a terminal. Not for import by other programs.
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
	gap = 2
	// narrowest is the least that a column is squeezed to. An id is never broken.
	narrowest = 12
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

func (t Table) String() string { return t.within(0) }

// TerminalWidth is 0 for a pipe or a file, whose readers want one line for a row.
func TerminalWidth(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok {
		return 0
	}
	width, _, _ := term.GetSize(int(file.Fd()))
	return max(width, 0)
}

// JoinTables puts a blank line between tables that fit w.
func JoinTables(w io.Writer, tables []Table) string {
	texts := make([]string, len(tables))
	for i, t := range tables {
		texts[i] = t.within(TerminalWidth(w))
	}
	return strings.Join(texts, "\n")
}

// within wraps the cells of the widest columns until the table fits a width. A width of 0 wraps nothing.
func (t Table) within(width int) string {
	if len(t) == 0 {
		return ""
	}
	writer := table.NewWriter()
	writer.SetStyle(table.Style{Box: table.BoxStyle{PaddingRight: strings.Repeat(" ", gap)}})
	writer.SuppressTrailingSpaces()
	var columns []table.ColumnConfig
	for i, most := range t.widths(width) {
		columns = append(columns, table.ColumnConfig{Number: i + 1, WidthMax: most, WidthMaxEnforcer: wrap})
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
			widths[i], ids[i] = max(widths[i], text.StringWidth(Printable(cell))), ids[i] || uuid.Validate(cell) == nil
		}
	}
	for width > 0 {
		total, widest := -gap, -1
		for i, w := range widths {
			total += w + gap
			if w > narrowest && (!ids[i] || w > len(uuid.Nil.String())) && (widest < 0 || w > widths[widest]) {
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
