package execution

import "strings"

var osFamilies = map[string]string{
	"debian":             "Debian",
	"ubuntu":             "Debian",
	"rhel":               "RedHat",
	"fedora":             "RedHat",
	"centos":             "RedHat",
	"centos stream":      "RedHat",
	"red hat enterprise": "RedHat",
	"rocky":              "RedHat",
	"almalinux":          "RedHat",
	"suse":               "Suse",
	"sles":               "Suse",
	"opensuse":           "Suse",
	"arch":               "Arch",
}

// OSFamily is Salt's os_family for a system's name, or for its id in os-release. It is "" for an unknown one.
func OSFamily(system string) string { return osFamilies[strings.ToLower(system)] }
