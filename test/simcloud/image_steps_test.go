package simcloud_test

import (
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

// imageScenario also checks that the trial before it has left no image saving.
func imageScenario(name string, actions ...string) scenario {
	return scenario{name, func(c *cloud) func() {
		require.Empty(c.t, imageNames(c.admin, "status=saving"))
		return actionScenario(name, actions...).prepare(c)
	}}
}

var imageScenarios = []scenario{
	imageScenario("backup image", createBackup("first", "daily", 1), createBackup("second", "daily", 1)),
	imageScenario("image of a stopped server", Stop, createImage("stopped")),
}
