package invariant

import (
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
)

// bindings checks that each of a server's ports under OVN is bound to that server's host, and to no other.
func (c *check) bindings() error {
	ports, err := db.All[networkdb.Port](c.DB.Read(c.ctx).
		Select("id", "server_id", "settings", "host", "next_host", "live").Where("server_id <> ''"))
	for _, port := range ports {
		r := c.records[port.ServerID]
		if r != nil && port.UnderOVN() && (port.Host != r.Host || port.NextHost != "" || port.Live) {
			c.fail("port %s is bound to %q and %q, but its server is on %q", port.ID, port.Host, port.NextHost, r.Host)
		}
	}
	return err
}
