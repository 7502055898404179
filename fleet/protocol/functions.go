package protocol

import (
	"bytes"
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

// These functions have constants because code outside the minion treats them specially.
const (
	ScriptRun    = "script.run"
	SystemReboot = "system.reboot"
)

// maxArgBytes limits the arguments' total size, which keeps each under the kernel's limit for a single
// argument.
const maxArgBytes = 127 << 10

// Function describes a function to both the master and the minion. Its code is in the minion's functions
// table, under the same name.
type Function struct {
	Usage    string
	min, max int
	// Changes means that the function may change the host. ReadsPillar means that its order carries the pillar.
	Changes, ReadsPillar bool
	// firstArg, if set, is a pattern that the first argument must match.
	firstArg *regexp.Regexp
}

// serviceName allows no wildcards, because they would make systemctl act on many services.
var serviceName = regexp.MustCompile(`^\w[\w:.@\\-]*$`)

// Functions is every function, by its name.
var Functions = map[string]Function{
	"test.ping":       {},
	"cmd.run":         {Usage: "'COMMAND LINE'", min: 1, max: 1, Changes: true},
	ScriptRun:         {Usage: "NAME[@VERSION] [ARG...]", min: 1, max: math.MaxInt, Changes: true, ReadsPillar: true},
	"grains.items":    {},
	"grains.get":      {Usage: "KEY [DEFAULT]", min: 1, max: 2},
	"pillar.items":    {ReadsPillar: true},
	"pillar.get":      {Usage: "KEY [DEFAULT]", min: 1, max: 2, ReadsPillar: true},
	"status.uptime":   {},
	"service.status":  {Usage: "SERVICE", min: 1, max: 1, firstArg: serviceName},
	"service.restart": {Usage: "SERVICE", min: 1, max: 1, Changes: true, firstArg: serviceName},
	SystemReboot:      {Changes: true},
}

// CheckCall refuses a call that a minion could not or may not run.
func CheckCall(name string, args [][]byte, scriptsOnly bool) error {
	f, known := Functions[name]
	if !known {
		return fault.New(fault.Invalid, "There is no function %.100q; %s",
			name, config.Suggest(name[:min(len(name), 100)], slices.Sorted(maps.Keys(Functions))))
	}
	all := bytes.Join(args, []byte(" "))
	switch {
	case scriptsOnly && f.Changes && name != ScriptRun:
		return fault.New(fault.Forbidden,
			"fleet.scripts_only is set, so only catalogue scripts may change a host, and %s may not.", name)
	case len(args) > 0 && f.max == 0:
		return fault.New(fault.Invalid, "%s takes no arguments.", name)
	case len(args) < f.min || len(args) > f.max:
		return fault.New(fault.Invalid, "%s takes %s, but was given %d arguments.", name, f.Usage, len(args))
	case f.firstArg != nil && !f.firstArg.Match(args[0]):
		return fault.New(fault.Invalid, "%s takes one %s by its name, which %.100q is not.", name, f.Usage, args[0])
	case bytes.IndexByte(all, 0) >= 0:
		return fault.New(fault.Invalid, "An argument holds a NUL, which no program can be given.")
	case len(all) > maxArgBytes:
		return fault.New(fault.TooLarge, "The arguments have %d bytes; the limit is %d KiB.", len(all), maxArgBytes>>10)
	}
	return nil
}
