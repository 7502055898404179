package session

import (
	"errors"
	"time"
)

// TimeFlag parses a time in this machine's time zone. A duration or a time of day is taken to lie ahead.
type TimeFlag struct{ At **time.Time }

func (TimeFlag) String() string { return "" }

func (TimeFlag) Type() string { return "TIME" }

func (f TimeFlag) Set(text string) error {
	at, err := parseTime(text, time.Now())
	*f.At = &at
	return err
}

func parseTime(text string, now time.Time) (time.Time, error) {
	if d, err := time.ParseDuration(text); err == nil {
		return now.Add(d), nil
	}
	if clock, err := time.Parse("15:04", text); err == nil {
		at := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), 0, 0, now.Location())
		if at.Before(now) {
			at = at.AddDate(0, 0, 1)
		}
		return at, nil
	}
	for _, layout := range []string{
		time.RFC3339, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04", "2006-01-02T15:04:05", time.DateOnly,
	} {
		if at, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return at, nil
		}
	}
	return now, errors.New(`write it as 05:00, "2027-01-31 05:00", or a duration such as 4h`)
}

// PastTimeFlag parses a time in this machine's time zone. A duration or a time of day is taken to lie in the
// past.
type PastTimeFlag struct{ At *time.Time }

func (PastTimeFlag) String() string { return "" }

func (PastTimeFlag) Type() string { return "TIME" }

func (f PastTimeFlag) Set(text string) (err error) {
	now := time.Now()
	if ago, err := time.ParseDuration(text); err == nil {
		*f.At = now.Add(-ago.Abs())
		return nil
	}
	*f.At, err = parseTime(text, now)
	if err != nil {
		return errors.New(`write it as "2027-01-31 05:00", or a duration ago such as 24h`)
	}
	if len(text) <= len("15:04") { // parseTime took this time of day as its next occurrence.
		*f.At = f.At.AddDate(0, 0, -1)
	}
	return nil
}
