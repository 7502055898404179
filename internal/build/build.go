// Package build names the build that is running.
package build

import (
	"cmp"
	"runtime/debug"
)

// version is set by make. Other builds use the module version that Go has recorded.
var version string

// Version is a tag, or Go's name for a commit, such as v0.0.0-20261225120000-0123456789ab.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == "github.com/ferry/ferry" && module.Version != "" {
				return module.Version
			}
		}
	}
	return cmp.Or(version, "(devel)")
}
