package target

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	globPart = regexp.MustCompile(`\[[^\]]*\]?|[*?]|[^*?\[]+`)
	// numberRange finds a class such as [1-48]. That matches one character, but looks like the ranges of hosts
	// that merged output prints.
	numberRange = regexp.MustCompile(`\d\d-\d|\d-\d\d|,`)
)

// compileGlob reads *, ?, [abc] and [!abc]. Unlike path.Match it gives a slash no special meaning.
func compileGlob(glob string, ignoreCase bool) (func(string) bool, error) {
	var pattern strings.Builder
	if ignoreCase {
		pattern.WriteString("(?i)")
	}
	pattern.WriteString("(?s)^")
	for _, part := range globPart.FindAllString(glob, -1) {
		switch part[0] {
		case '*':
			pattern.WriteString(".*")
		case '?':
			pattern.WriteString(".")
		case '[':
			class, err := characterClass(part)
			if err != nil {
				return nil, err
			}
			pattern.WriteString(class)
		default:
			pattern.WriteString(regexp.QuoteMeta(part))
		}
	}
	compiled, err := regexp.Compile(pattern.String() + "$")
	if err != nil {
		return nil, fmt.Errorf("%q is not a glob: %w", glob, err)
	}
	return compiled.MatchString, nil
}

func characterClass(part string) (string, error) {
	members, closed := strings.CutSuffix(part[1:], "]")
	members, negated := strings.CutPrefix(members, "!")
	switch {
	case !closed || members == "":
		return "", fmt.Errorf("%q needs characters and a closing bracket", part)
	case numberRange.MatchString(members):
		return "", fmt.Errorf("%s would match one character, not a range of numbers; use a list or a regex", part)
	case negated:
		return "[^" + regexp.QuoteMeta(members) + "]", nil
	}
	return "[" + regexp.QuoteMeta(members) + "]", nil
}
