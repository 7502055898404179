package cloud

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ferry/ferry/internal/fault"
)

// MaxNameLength is the most characters in a name, a key or a short value.
const MaxNameLength = 255

// CheckName refuses a name that is empty, too long, or could not be shown as it was given.
func CheckName(field, name string) error {
	switch {
	case name == "":
		return fault.New(fault.Invalid, "%s must not be empty", field)
	case strings.TrimSpace(name) != name:
		return fault.New(fault.Invalid, "%s must not start or end with white space", field)
	case strings.ContainsFunc(name, unicode.IsControl):
		return fault.New(fault.Invalid, "%s must not hold control characters", field)
	}
	return CheckText(field, name, MaxNameLength)
}

// CheckText refuses text that is longer than limit characters, or that a database would alter.
func CheckText(field, text string, limit int) error {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return fault.New(fault.Invalid, "%s must be UTF-8 text with no NUL", field)
	}
	if n := utf8.RuneCountInString(text); n > limit {
		return fault.New(fault.Invalid, "%s has %d characters; the limit is %d", field, n, limit)
	}
	return nil
}

// CheckPairs refuses metadata with a bad key or an overlong value.
func CheckPairs(field string, pairs map[string]string) error {
	for key, value := range pairs {
		if err := CheckName("a key of "+field, key); err != nil {
			return err
		}
		if err := CheckText(field+" "+key, value, MaxNameLength); err != nil {
			return err
		}
	}
	return nil
}

var notInHostname = regexp.MustCompile(`[^a-z0-9]+`)

// Hostname makes a DNS label from a server's name. It uses the id if the name has no usable characters.
func Hostname(name, id string) string {
	label := strings.Trim(notInHostname.ReplaceAllString(strings.ToLower(name), "-"), "-")
	return cmp.Or(strings.TrimRight(label[:min(len(label), 63)], "-"), "server-"+id)
}

var validHostname = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9-]{0,61}[a-zA-Z0-9]$`)

// CheckHostname refuses a hostname that is given and is not one DNS label.
func CheckHostname(hostname *string) error {
	if hostname != nil && !validHostname.MatchString(*hostname) {
		return fault.New(fault.Invalid,
			"hostname is %.80q, but must be 2 to 63 letters, digits and hyphens, with no hyphen at either end", *hostname)
	}
	return nil
}

// SizeOfPairs returns the total length of the keys and the values, in bytes.
func SizeOfPairs(pairs map[string]string) (bytes int) {
	for key, value := range pairs {
		bytes += len(key) + len(value)
	}
	return bytes
}
