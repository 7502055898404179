package minion

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSystemsHaveSaltsNames(t *testing.T) {
	for release, want := range map[string][]string{
		"NAME=\"Debian GNU/Linux\"\nID=debian\nVERSION_ID=\"12\"": {
			"Debian", "Debian", "Debian-12", "12",
		},
		"NAME=\"Ubuntu\"\nID=ubuntu\nID_LIKE=debian\nVERSION_ID=\"24.04\"": {
			"Ubuntu", "Debian", "Ubuntu-24.04", "24",
		},
		"NAME=\"Rocky Linux\"\nID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nVERSION_ID=9.4": {
			"Rocky", "RedHat", "Rocky Linux-9", "9",
		},
		"NAME=\"Red Hat Enterprise Linux\"\nID=rhel\nVERSION_ID=9.4": {
			"RedHat", "RedHat", "Red Hat Enterprise Linux-9", "9",
		},
		"NAME=\"Alpine Linux\"\nID=alpine\nVERSION_ID=3.20.1": {
			"Alpine", "Alpine", "Alpine Linux-3", "3",
		},
	} {
		grains := osGrains(parseFields(release, "="), "x86_64")
		assert.Equal(t, want, []string{grains["os"], grains["os_family"], grains["osfinger"], grains["osmajorrelease"]})
	}
}
