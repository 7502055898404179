package output

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// LocalTime shows a time on this machine's clock.
func LocalTime(t time.Time) string { return t.Local().Format(time.DateTime) }

// Seconds shows two decimal places.
func Seconds(s float64) string { return fmt.Sprintf("%.2f s", s) }

// Size shows bytes in binary units.
func Size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// Span shows seconds as a duration.
func Span(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond).String()
}

// Shorten cuts text to at most that many characters.
func Shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}
