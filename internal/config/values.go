package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const day = 24 * time.Hour

var unitGap = regexp.MustCompile(` +([a-z])`)

// Duration is written with a unit ("90s", "2m", "30d"), or as a number of seconds as in nova.conf.
// It is a struct so that the TOML decoder cannot read a bare number as nanoseconds.
type Duration struct{ time.Duration }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	value := unitGap.ReplaceAllString(strings.TrimSpace(string(text)), "$1")
	if amount, inDays := strings.CutSuffix(value, "d"); inDays {
		if days, err := strconv.ParseFloat(amount, 64); err == nil {
			value = strconv.FormatFloat(24*days, 'f', -1, 64) + "h"
		}
	} else if _, err := strconv.ParseFloat(value, 64); err == nil {
		value += "s"
	}
	parsed, err := time.ParseDuration(value)
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a duration such as 500ms, 90s, 2m or 30d", text)
	}
	d.Duration = parsed
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// SignedDuration is a Duration that may be negative. Nova's settings write -1 for never.
type SignedDuration struct{ time.Duration }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *SignedDuration) UnmarshalText(text []byte) error {
	magnitude, negative := strings.CutPrefix(strings.TrimSpace(string(text)), "-")
	err := (*Duration)(d).UnmarshalText([]byte(magnitude))
	if err == nil && negative {
		d.Duration = -d.Duration
	}
	return err
}

// MarshalText implements encoding.TextMarshaler.
func (d SignedDuration) MarshalText() ([]byte, error) { return Duration(d).MarshalText() }

// Number is written as 1.5 or "1.5".
type Number float64

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Number) UnmarshalText(text []byte) error {
	parsed, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	if err != nil {
		return fmt.Errorf("%q is not a number such as 1.5", text)
	}
	*n = Number(parsed)
	return nil
}

// Size is a number of bytes, written bare or with a unit ("10GiB", "500 MB").
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	parsed, ok := parseBytes(string(text))
	if !ok {
		return fmt.Errorf("%q is not a size such as 512MiB or 10GB", text)
	}
	*s = Size(parsed)
	return nil
}

// Rate is bytes a second, written bare, as "100MiB/s", or in bits as "1Gbit/s" or "800Mbps".
type Rate int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Rate) UnmarshalText(text []byte) error {
	value := strings.TrimSuffix(strings.TrimSpace(string(text)), "/s")
	bitsPerUnit := int64(8)
	for _, suffix := range []string{"bits", "bit", "bps", "b"} {
		if amount, inBits := strings.CutSuffix(value, suffix); inBits {
			value, bitsPerUnit = amount, 1
			break
		}
	}
	amount, ok := parseBytes(value)
	if !ok {
		return fmt.Errorf("%q is not a rate such as 100MiB/s or 1Gbit/s", text)
	}
	*r = Rate((amount*bitsPerUnit + 7) / 8)
	return nil
}

// parseBytes refuses commas, since "1,5GB" would otherwise be read as 15 GB.
func parseBytes(text string) (int64, bool) {
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	return int64(n), err == nil && n <= math.MaxInt64/16 && !strings.Contains(text, ",")
}

// List is written as an array, or as one comma-separated string as in nova.conf.
type List []string

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *List) UnmarshalText(text []byte) error {
	*l = List{}
	for item := range strings.SplitSeq(string(text), ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			*l = append(*l, item)
		}
	}
	return nil
}
