package operator

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/ferry/ferry/internal/wire"
)

// invisible reports whether a character can reorder or hide the text around it. The two joiners are part of words and emoji.
func invisible(r rune) bool {
	return unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp) && r != '\u200c' && r != '\u200d'
}

// spellOut writes the characters that it picks as JSON's escapes.
func spellOut(text string, pick func(rune) bool) string {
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

// printable keeps other people's text from breaking a table or steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, spellOut(text, invisible))
}

func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	return strings.Join(lines, "\n")
}

// Message words an error for a terminal. Each of the scheduler's reasons gets a line.
func Message(err error) string {
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		if before, reasons, found := strings.Cut(line, wire.NoValidHost+" "); found && strings.Contains(reasons, "; ") {
			lines[i] = before + wire.NoValidHost + "\n  " + strings.ReplaceAll(reasons, "; ", "\n  ")
		}
	}
	return printableLines(strings.Join(lines, "\n"))
}

// writeJSON also escapes what a terminal would obey and JSON lets stand.
func writeJSON(w io.Writer, value any, indent string) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, spellOut(text.String(), func(r rune) bool { return invisible(r) || unicode.IsControl(r) && r != '\n' }))
	return err
}
