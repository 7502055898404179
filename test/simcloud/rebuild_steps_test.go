package simcloud_test

import (
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	. "github.com/ferry/ferry/test/apitest"
)

var rebuildScenarios = []scenario{
	{"rebuild", func(c *cloud) func() {
		s := c.create(c.image)
		return func() { c.accepts(s, RebuildFrom(c.image, "")) }
	}},
	actionScenario("rescue", Rescue),
	actionScenario("unrescue", Rescue, Unrescue),
	actionScenario("shelve", Shelve),
	actionScenario("unshelve", Shelve, Unshelve),
	{"unshelve after an update", func(c *cloud) func() {
		s := c.serverWithHLE()
		c.accepts(s, Shelve)
		c.waitUntilIdle()
		c.setFeatures("sse2")
		return func() { c.accepts(s, Unshelve) }
	}},
}

// comeBack unrescues or unshelves a server, which shows what is on its own disk. It returns the server's new record.
func (c *cloud) comeBack(server serverdb.Server) serverdb.Server {
	action := map[string]string{"RESCUE": Unrescue, "SHELVED": Unshelve, "SHELVED_OFFLOADED": Unshelve}[server.Status()]
	if action == "" {
		return server
	}
	c.accepts(Server{User: c.admin, ID: server.ID}, action)
	c.waitUntilIdle()
	server, err := db.One[serverdb.Server](c.backends.DB.Read(c.t.Context()).Where("id = ?", server.ID), db.ErrNoRow)
	require.NoError(c.t, err)
	return server
}
