package cloud

import "time"

// ParseTime reads a time in ISO 8601, which is UTC if it names no zone.
func ParseTime(text string) (_ time.Time, valid bool) {
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04:05", "2006-01-02 15:04:05Z07:00", time.DateTime, time.DateOnly,
	} {
		value, err := time.Parse(layout, text)
		if err == nil && value.UTC().Year() > 0 && value.UTC().Year() < 10000 {
			return value, true
		}
	}
	return time.Time{}, false
}
