package scheduler

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// orderings say which results of a three-way comparison satisfy an operator.
var orderings = map[string]func(int) bool{
	"==": func(c int) bool { return c == 0 },
	"!=": func(c int) bool { return c != 0 },
	"<":  func(c int) bool { return c < 0 },
	"<=": func(c int) bool { return c <= 0 },
	">":  func(c int) bool { return c > 0 },
	">=": func(c int) bool { return c >= 0 },
}

// parseSpec turns the value of an extra spec into a test of a host's value, by Nova's operators.
// A value that starts with no operator must equal the host's.
func parseSpec(spec string) func(value string) bool {
	words := strings.Fields(spec)
	if len(words) > 0 {
		if test := operatorTest(words[0], words[1:]); test != nil {
			return func(value string) bool { return len(words) > 1 && test(value) }
		}
	}
	return func(value string) bool { return value == spec }
}

func operatorTest(operator string, operands []string) func(string) bool {
	switch operator {
	case "=": // "at least", despite its looks
		return operatorTest(">=", operands)
	case "==", "!=", ">=", "<=":
		return func(value string) bool {
			have, errHave := strconv.ParseFloat(value, 64)
			want, errWant := strconv.ParseFloat(operands[0], 64)
			return errHave == nil && errWant == nil && orderings[operator](cmp.Compare(have, want))
		}
	case "s==", "s!=", "s<", "s<=", "s>", "s>=":
		return func(value string) bool { return orderings[operator[1:]](strings.Compare(value, operands[0])) }
	case "<in>":
		return func(value string) bool { return strings.Contains(value, operands[0]) }
	case "<all-in>":
		return func(value string) bool {
			return !slices.ContainsFunc(operands, func(word string) bool { return !strings.Contains(value, word) })
		}
	case "<or>":
		return func(value string) bool {
			for i := 0; i < len(operands); i += 2 {
				if operands[i] == value {
					return true
				}
			}
			return false
		}
	}
	return nil
}
