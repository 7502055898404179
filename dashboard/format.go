package dashboard

import (
	"cmp"
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

var functions = template.FuncMap{
	"link":      link,
	"size":      size,
	"mib":       mib,
	"gib":       gib,
	"seconds":   seconds,
	"badge":     badgeOf,
	"moveBadge": moveBadge,
	"gauges":    gaugesOf,
	"asset":     func(name string) string { return "/assets/" + name + "?v=" + assetVersion() },
	"when":      func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
	"plural":    func(n int, noun string) string { return english.Plural(n, noun, "") },
	"words":     strings.Fields,
	"join":      strings.Join,
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func mib(n int64) string {
	if n < 1024 {
		return fmt.Sprint(n, " MiB")
	}
	return humanize.FtoaWithDigits(float64(n)/1024, 2) + " GiB"
}

func gib(n int64) string { return humanize.Comma(n) + " GiB" }

func seconds(s float64) string {
	if s < 60 {
		return fmt.Sprintf("%.2f s", s)
	}
	return time.Duration(s * float64(time.Second)).Round(time.Second).String()
}

// badge is the label of a state. Tone picks its colour.
type badge struct{ Text, Tone string }

var toneOf = func() map[string]string {
	tones := map[string]string{}
	for tone, states := range map[string]string{
		"good": "ACTIVE done ok online confirmed completed moved accepted up",
		"bad":  "ERROR error failed timed_out undelivered unknown blocked down offline master_down denied rejected undone",
		"warn": "VERIFY_RESIZE RESCUE finished pending disabled removed paused undoing",
		"busy": "BUILD RESIZE REVERT_RESIZE REBUILD REBOOT HARD_REBOOT pre-migrating migrating post-migrating confirming reverting " +
			"MIGRATING queued preparing doing running moving awaiting_life draining script verifying rebooting checking restoring pausing cancelling",
	} {
		for state := range strings.FieldsSeq(states) {
			tones[state] = tone
		}
	}
	return tones
}()

func badgeOf(state string) badge { return badge{state, cmp.Or(toneOf[state], "plain")} }

var toneRanks = map[string]int{"bad": -2, "busy": -1, "good": 1}

// byUrgency orders states: what has failed, what is under way, the rest, and what is done.
func byUrgency(a, b string) int { return toneRanks[toneOf[a]] - toneRanks[toneOf[b]] }

// moveBadge relabels the two Nova migration statuses that would mislead a reader.
func moveBadge(status string) badge {
	b := badgeOf(status)
	b.Text = cmp.Or(map[string]string{"finished": "awaits confirm", "error": "failed"}[status], status)
	return b
}
