package units_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

// `make hosts` runs the roles under these units.
func TestSystemdRatesTheControllersRolesThreeOrBetter(t *testing.T) {
	services.Need(t, "systemd")
	rate := func(role string) (string, error) {
		return process.Run(t.Context(), "systemd-analyze", "security", "--offline=true",
			"--threshold=30", "../../etc/systemd/ferry-"+role+".service")
	}
	for _, role := range []string{"api", "conductor", "scheduler", "master"} {
		report, err := rate(role)
		assert.NoError(t, err, report)
	}
	report, err := rate("minion")
	assert.Error(t, err, "a role that runs any command as root is past the threshold")
	assert.Contains(t, report, "Overall exposure level")
}
