package e2e_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The hosts are simulated: this is about the command line, and not about guests.
func TestTheServerCommandsTakeVolumes(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--driver", "sim", "--hosts", "1")
	c.addFlavors()
	image := c.admin.NewImage("raw", []byte("any bytes"))
	user := terminalUser{c, nil}
	create := func(flags string) []string {
		return strings.Fields("server create db --flavor small " + strings.ReplaceAll(flags, "IMAGE", image))
	}
	user.must("volume", "create", "data", "--size", "1")
	for flags, cause := range map[string]string{
		"":                                      "[image boot-volume]",
		"--image IMAGE --boot-volume data":      "[image boot-volume]",
		"--image IMAGE --boot-from-volume 0":    "at least 1 GiB",
		"--image IMAGE --volume-type rbd":       "--volume-type is for",
		"--image IMAGE --volume data --dry-run": "[dry-run volume]",
		"--boot-volume data":                    "not bootable",
	} {
		user.refused(cause, create(flags)...)
	}

	shown := user.must(create("--image IMAGE --boot-from-volume 2 --delete-on-termination --volume data")...)
	assert.Len(t, regexp.MustCompile(`(?mi)^volume +[0-9a-f-]{36}$`).FindAllString(shown, -1), 2, shown)
	user.must("server", "rescue", "db")
	user.must("server", "unrescue", "db")
	user.refused("name one with --image", "server", "rebuild", "db", "--yes")
	user.must("server", "rebuild", "db", "--image", c.admin.NewImage("raw", []byte("other bytes")), "--yes")
	user.must("server", "delete", "db")
	left := user.must("volume", "list")
	assert.Regexp(t, `data +available`, left)
	assert.NotContains(t, left, "2 GiB")
}
