// Package natural orders and abbreviates names as people count them: host2 before host10.
package natural

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// numbered is a name, split around its last run of digits.
type numbered struct{ prefix, digits, suffix string }

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func cut(name string) numbered {
	end := strings.LastIndexFunc(name, isDigit) + 1
	if end == 0 {
		return numbered{prefix: name}
	}
	prefix := strings.TrimRightFunc(name[:end], isDigit)
	return numbered{prefix, name[len(prefix):end], name[end:]}
}

// Compare orders names that differ only in their last number by that number.
func Compare(a, b string) int {
	x, y := cut(a), cut(b)
	return cmp.Or(cmp.Compare(x.prefix, y.prefix), cmp.Compare(x.suffix, y.suffix),
		cmp.Compare(len(x.digits), len(y.digits)), cmp.Compare(x.digits, y.digits))
}

// Abbreviate abbreviates a set of names with ranges, as in host[1-3,7],web1.
func Abbreviate(names []string) string {
	names = slices.SortedFunc(slices.Values(names), Compare)
	var groups []string
	for len(names) > 0 {
		first := cut(names[0])
		numbers := []string{first.digits}
		for _, name := range names[1:] {
			next := cut(name)
			if first.digits == "" || next.prefix != first.prefix || next.suffix != first.suffix {
				break
			}
			numbers = append(numbers, next.digits)
		}
		if len(numbers) == 1 {
			groups = append(groups, names[0])
		} else {
			groups = append(groups, first.prefix+"["+ranges(numbers)+"]"+first.suffix)
		}
		names = names[len(numbers):]
	}
	return strings.Join(groups, ",")
}

func ranges(numbers []string) string {
	var spans []string
	for len(numbers) > 0 {
		last := 0
		for last+1 < len(numbers) && numbers[last+1] == successor(numbers[last]) {
			last++
		}
		span := numbers[0]
		if last > 0 {
			span += "-" + numbers[last]
		}
		spans, numbers = append(spans, span), numbers[last+1:]
	}
	return strings.Join(spans, ",")
}

// successor returns the next number, and keeps any leading zeros.
func successor(digits string) string {
	n, err := strconv.ParseUint(digits, 10, 63)
	if err != nil {
		return ""
	}
	next := strconv.FormatUint(n+1, 10)
	return strings.Repeat("0", max(0, len(digits)-len(next))) + next
}
