// Package manual runs the docs' shell blocks that name a machine to run on. Not for import by other programs.
package manual

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Addresses are those of the machines of docs/deploy.md.
var Addresses = map[string]string{
	"ctl1": "192.0.2.1", "ctl2": "192.0.2.2", "host1": "192.0.2.11", "host2": "192.0.2.12",
}

// HostsFile is /etc/hosts for those machines, with the API's name at the first controller.
const HostsFile = `127.0.0.1 localhost
192.0.2.1 ctl1.example.org ctl1
192.0.2.2 ctl2.example.org ctl2
192.0.2.11 host1
192.0.2.12 host2
192.0.2.1 cloud.example.org
`

var block = regexp.MustCompile("(?s)```sh on ([^\n]+)\n(.*?)```")

// Page is the part of a doc that is still to be run.
type Page struct {
	t    *testing.T
	rest string
	run  func(machine, script string) (output string)
}

// Open reads a doc. run must fail the test if a block fails.
func Open(t *testing.T, path string, run func(machine, script string) string) *Page {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return &Page{t, string(text), run}
}

// SkipTo skips everything before a heading.
func (p *Page) SkipTo(heading string) *Page {
	p.t.Helper()
	p.cut(heading)
	return p
}

// FollowUntil runs the blocks up to a heading, each on the machines that it names.
func (p *Page) FollowUntil(heading string) {
	p.t.Helper()
	blocks := block.FindAllStringSubmatch(p.cut(heading), -1)
	require.NotEmpty(p.t, blocks, "no blocks before the heading %q", heading)
	for _, b := range blocks {
		for machine := range strings.FieldsSeq(b[1]) {
			p.t.Logf("on %s:\n%s", machine, p.run(machine, b[2]))
		}
	}
}

func (p *Page) cut(heading string) (before string) {
	p.t.Helper()
	before, rest, found := strings.Cut(p.rest, "\n## "+heading+"\n")
	require.True(p.t, found, "no heading %q", heading)
	p.rest = rest
	return before
}
