package serverdb

import (
	"cmp"

	"github.com/ferry/ferry/internal/wire"
)

// RebuiltColumns lists the columns that Rebuilt may change.
var RebuiltColumns = []string{
	"name", "hostname", "metadata", "disk_config", "access_ipv4", "access_ipv6", "key_name", "user_data", "description",
}

// Rebuilt returns the server with a rebuild's changes.
func (s *Server) Rebuilt(c wire.RebuildChanges) Server {
	r := *s
	for field, value := range map[*string]*string{
		&r.Name: c.Name, &r.Hostname: c.Hostname, &r.DiskConfig: c.DiskConfig, &r.KeyName: c.KeyName,
		&r.UserData: c.UserData, &r.AccessIPv4: c.AccessIPv4, &r.AccessIPv6: c.AccessIPv6,
	} {
		*field = *cmp.Or(value, field)
	}
	r.Metadata = *cmp.Or(c.Metadata, &r.Metadata)
	if c.Describe {
		r.Description = c.Description
	}
	return r
}
