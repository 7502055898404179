package pipeline

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// value is what an extra spec is matched against. Its number is parsed once, not for each request.
type value struct {
	text     string
	number   float64
	isNumber bool
}

func newValue(text string) value {
	// A failed parse allocates, and most texts are plainly not numbers.
	if text == "" || !strings.Contains("0123456789+-.", text[:1]) {
		return value{text: text}
	}
	number, err := strconv.ParseFloat(text, 64)
	return value{text, number, err == nil && !math.IsNaN(number)}
}

// orderings say which results of a three-way comparison satisfy an operator.
var orderings = map[string]func(int) bool{
	"==": func(c int) bool { return c == 0 },
	"!=": func(c int) bool { return c != 0 },
	"<":  func(c int) bool { return c < 0 },
	"<=": func(c int) bool { return c <= 0 },
	">":  func(c int) bool { return c > 0 },
	">=": func(c int) bool { return c >= 0 },
}

// specCheck builds the check for one extra spec. has returns the host's actual value, for the message.
func specCheck(key, spec string, keep hostSet, has func(*entry) string) check {
	summary := fmt.Sprintf("does not match the flavor's %s=%s", key, spec)
	return check{keep: keep, summary: summary, reason: func(e *entry) string {
		return fmt.Sprintf("%s: it has %.200s", summary, cmp.Or(has(e), "none"))
	}}
}

// parseSpec turns the value of an extra spec into a test of a host's value, by Nova's operators. A value that
// starts with no operator must equal the host's, and an operator with no operand matches nothing.
func parseSpec(spec string) func(value) bool {
	words := strings.Fields(spec)
	switch {
	case len(words) == 1 && operatorTest(words[0], []string{""}) != nil:
		return func(value) bool { return false }
	case len(words) > 1:
		if test := operatorTest(words[0], words[1:]); test != nil {
			return test
		}
	}
	return func(v value) bool { return v.text == spec }
}

func operatorTest(operator string, operands []string) func(value) bool {
	first := operands[0]
	switch operator {
	case "=": // In Nova, "=" means "at least".
		return operatorTest(">=", operands)
	case "==", "!=", ">=", "<=":
		want, holds := newValue(first), orderings[operator]
		return func(v value) bool { return v.isNumber && want.isNumber && holds(cmp.Compare(v.number, want.number)) }
	case "s==", "s!=", "s<", "s<=", "s>", "s>=":
		holds := orderings[operator[1:]]
		return func(v value) bool { return holds(strings.Compare(v.text, first)) }
	case "<in>":
		return func(v value) bool { return strings.Contains(v.text, first) }
	case "<all-in>":
		return func(v value) bool {
			return !slices.ContainsFunc(operands, func(word string) bool { return !strings.Contains(v.text, word) })
		}
	case "<or>":
		return func(v value) bool {
			for i := 0; i < len(operands); i += 2 {
				if operands[i] == v.text {
					return true
				}
			}
			return false
		}
	}
	return nil
}
