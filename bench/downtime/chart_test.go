//go:build bench

package downtime_test

import (
	"bytes"
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// chart draws off time against the overlay's size, as SVG. The series must be sorted by rising size.
func chart(all ...series) []byte {
	const left, right, top, bottom = 60.0, 560.0, 40.0, 290.0
	largest := all[len(all)-1]
	ceiling := math.Ceil(largest.cold()/10) * 10
	x := func(sizeMiB int) float64 { return left + (right-left)*float64(sizeMiB)/float64(largest.sizeMiB) }
	y := func(seconds float64) float64 { return bottom - (bottom-top)*seconds/ceiling }

	var svg bytes.Buffer
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	text := func(x, y float64, anchor, colour, words string) {
		draw(`<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`, x, y, anchor, colour, words)
	}
	draw(
		`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 620 330" width="620" height="330" font-family="sans-serif" font-size="13">`,
	)
	draw(`<rect width="620" height="330" fill="white"/>`)
	text(left, 20, "start", "black", "Off time against the overlay's size, over 1 Gbit/s")
	for seconds := 0.0; seconds <= ceiling; seconds += 10 {
		draw(`<path d="M%.0f %.0fH%.0f" stroke="#ddd"/>`, left, y(seconds), right)
		text(left-18, y(seconds)+4, "end", "#555", fmt.Sprint(seconds, " s"))
	}
	for _, s := range all {
		text(x(s.sizeMiB), bottom+22, "middle", "#555", humanize.IBytes(uint64(s.sizeMiB)*mib))
	}
	for _, line := range []struct {
		name, colour string
		seconds      func(series) float64
		// lift keeps the two lines' first labels apart.
		lift float64
	}{{"copy after power-off", "#b3541e", series.cold, 22}, {"Ferry", "#1f6fb2", series.off, 9}} {
		points := ""
		for _, s := range all {
			at := y(line.seconds(s))
			points += fmt.Sprintf("%.1f,%.1f ", x(s.sizeMiB), at)
			draw(`<circle cx="%.1f" cy="%.1f" r="3.5" fill="%s"/>`, x(s.sizeMiB), at, line.colour)
			text(x(s.sizeMiB), at-line.lift, "middle", line.colour, fmt.Sprintf("%.3g s", line.seconds(s)))
		}
		draw(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, points, line.colour)
		text(right-70, y(line.seconds(largest))-9, "end", line.colour, line.name)
	}
	draw(`</svg>`)
	return svg.Bytes()
}
