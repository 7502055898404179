package session

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/internal/config"
)

// ParseKeyValues reads arguments of the form KEY=VALUE.
func ParseKeyValues(given []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range given {
		key, value, paired := strings.Cut(pair, "=")
		if !paired {
			return nil, fmt.Errorf("%.100q is not of the form KEY=VALUE", pair)
		}
		earlier, twice := values[key]
		if twice && earlier != value {
			return nil, fmt.Errorf("%.100q is given twice", key)
		}
		values[key] = value
	}
	return values, nil
}

// RequiredFlag adds a string flag that must be given.
func RequiredFlag(cmd *cobra.Command, value *string, name, usage string) {
	cmd.Flags().StringVar(value, name, "", usage)
	_ = cmd.MarkFlagRequired(name) // This fails only for a flag that does not exist.
}

// TargetFlags adds Salt's flags for the type of a target, and returns a function that tells which was given.
func TargetFlags(cmd *cobra.Command) (targetType func() string) {
	var types []string
	for _, f := range []struct{ name, letter, reads string }{
		{"list", "L", "names with commas between"},
		{"regex", "E", "a regular expression for the start of a name"},
		{"grain", "G", "KEY:GLOB of a fact that the minion reports"},
		{"pillar", "I", "KEY:GLOB of the pillar"},
		{"label", "", "KEY:GLOB of a trusted label"},
		{"zone", "", "an availability zone"},
		{"aggregate", "", "a host aggregate"},
		{"compound", "C", "globs and L@, E@, G@, I@, label@, zone@, aggregate@ terms, with and, or, not"},
	} {
		cmd.Flags().BoolP(f.name, f.letter, false, "TARGET is "+f.reads)
		types = append(types, f.name)
	}
	cmd.MarkFlagsMutuallyExclusive(types...)
	return func() string {
		for _, name := range types {
			if given, _ := cmd.Flags().GetBool(name); given {
				return name
			}
		}
		return "glob"
	}
}

// SecondsFlag parses a duration as the configuration file does. A bare number means seconds, so Salt's `-t
// 30` works too.
type SecondsFlag struct{ Seconds *float64 }

func (f SecondsFlag) String() string { return "" }

func (f SecondsFlag) Type() string { return "DURATION" }

func (f SecondsFlag) Set(text string) error {
	var d config.Duration
	err := d.UnmarshalText([]byte(text))
	if err != nil || d.Duration == 0 {
		return cmp.Or(err, fmt.Errorf("%q is no time at all", text))
	}
	*f.Seconds = d.Seconds()
	return nil
}
