package output

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// LocalTime formats a time in this machine's time zone.
func LocalTime(t time.Time) string { return t.Local().Format(time.DateTime) }

// Seconds formats a number of seconds with two decimal places.
func Seconds(s float64) string { return fmt.Sprintf("%.2f s", s) }

// Size shows bytes in binary units.
func Size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// Duration shows seconds as a duration.
func Duration(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond).String()
}

// Shorten cuts text to at most limit characters, and marks the cut with three dots.
func Shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-3]) + "..."
	}
	return text
}

// Pause formats a time that is usually below a second.
func Pause(seconds float64) string {
	if seconds < 1 {
		return fmt.Sprintf("%.0f ms", seconds*1000)
	}
	return Seconds(seconds)
}
