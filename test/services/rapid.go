package services

import (
	"flag"
	"os"
	"strconv"
)

// QuickChecks makes a package's property tests try only n cases, unless RAPID_CHECKS or the command
// line asks for another number. Call it from TestMain.
func QuickChecks(n int) {
	if flag.Lookup("rapid.checks") != nil && os.Getenv("RAPID_CHECKS") == "" {
		_ = flag.Set("rapid.checks", strconv.Itoa(n))
	}
}
