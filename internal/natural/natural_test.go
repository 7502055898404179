package natural

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFold(t *testing.T) {
	for names, folded := range map[string]string{
		"":                              "",
		"host10 host9 host1 host2":      "host[1-2,9-10]",
		"web db1 web1":                  "db1,web,web1",
		"n08.a n09.a n10.a n09.b":       "n[08-10].a,n09.b",
		"r1n1 r1n2 r2n1":                "r1n[1-2],r2n1",
		"h1 h02 h3":                     "h[1,3,02]",
		"h99999999999999999999 h1 7 8 ": "[7-8],h[1,99999999999999999999]",
	} {
		assert.Equal(t, folded, Abbreviate(strings.Fields(names)))
	}
}
