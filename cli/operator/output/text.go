package output

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ferry/ferry/internal/wire"
)

// invisible reports whether a character can reorder or hide the text around it. The zero-width joiner and
// non-joiner are allowed, because words and emoji need them.
func invisible(r rune) bool {
	return unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp) && r != '\u200c' && r != '\u200d'
}

// escapeRunes replaces each character for which pick is true with its JSON escape, \uXXXX.
func escapeRunes(text string, pick func(rune) bool) string {
	if !strings.ContainsFunc(text, pick) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if !pick(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// Printable keeps untrusted text from breaking a table or controlling the terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, escapeRunes(text, invisible))
}

// PrintableLines is like Printable, but keeps the line breaks.
func PrintableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = Printable(lines[i])
	}
	return strings.Join(lines, "\n")
}

// ErrorMessage formats an error for a terminal. Each of the scheduler's reasons gets a line of its own.
func ErrorMessage(err error) string {
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		before, reasons, found := strings.Cut(line, wire.NoValidHost+" ")
		if found && strings.Contains(reasons, "; ") {
			lines[i] = before + wire.NoValidHost + "\n  " + strings.ReplaceAll(reasons, "; ", "\n  ")
		}
	}
	return PrintableLines(strings.Join(lines, "\n"))
}

// WriteJSON writes value as JSON. It also escapes the control and invisible characters that JSON allows but
// that a terminal would act on.
func WriteJSON(w io.Writer, value any, indent string) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w,
		escapeRunes(text.String(), func(r rune) bool { return invisible(r) || unicode.IsControl(r) && r != '\n' }))
	return err
}

// Indent prefixes each line of a host's output, and escapes the bytes that could control the terminal.
func Indent(prefix, captured string) string {
	var text strings.Builder
	for line := range strings.Lines(captured) {
		text.WriteString(prefix)
		for line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"); line != ""; {
			r, size := utf8.DecodeRuneInString(line)
			if r == utf8.RuneError && size == 1 || unicode.IsControl(r) && r != '\t' {
				size = 1
				fmt.Fprintf(&text, `\x%02x`, line[0])
			} else {
				text.WriteString(escapeRunes(string(r), invisible))
			}
			line = line[size:]
		}
		text.WriteByte('\n')
	}
	return text.String()
}
