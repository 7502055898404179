//go:build bench

package scale_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
)

// pageCost pages through the server list repeatedly, and returns the milliseconds of CPU per page.
func (f *ferry) pageCost() figures {
	const pages = 500
	var marker string
	cpu, _ := f.cost(pages, func() {
		concurrently(f.t, pages, 1, func(int) error {
			r, err := f.decode(http.MethodGet, fmt.Sprint("/servers/detail?limit=", listed, marker), "")
			marker = ""
			if len(r.Servers) == listed {
				marker = "&marker=" + r.Servers[listed-1].ID
			}
			return err
		})
	})
	f.t.Logf("ms of CPU for a page of %d: %v", listed, cpu)
	return cpu
}

// This test measures the cost of a page quickly: one host and one server are real, and the rest are copies of
// their rows.
func TestPagesOfCopiedRows(t *testing.T) {
	f := startFerry(t)
	f.addAgents(1)
	f.boot(t, 1, 1, loadPause)
	read := f.db.Read(t.Context())
	host, hostErr := db.One[hostdb.Host](read, db.ErrNoRow)
	row, err := db.One[serverdb.Server](read, db.ErrNoRow)
	require.NoError(t, errors.Join(hostErr, err))
	grow := func(from, to int) figures {
		var hosts []hostdb.Host
		var servers []serverdb.Server
		for n := from; n < to; n++ {
			host.ID, host.Name = 0, fmt.Sprint("copy", n)
			hosts = append(hosts, host)
		}
		for n := range len(hosts) * serversPerHost {
			row.Ordinal, row.ID, row.Host = 0, uuid.NewString(), hosts[n%len(hosts)].Name
			servers = append(servers, row)
		}
		require.NoError(t, errors.Join(read.CreateInBatches(hosts, 500).Error, read.CreateInBatches(servers, 500).Error))
		return f.pageCost()
	}
	tenth, whole := grow(0, mostHosts/10), grow(mostHosts/10, mostHosts)
	assert.LessOrEqual(t, whole.total()/tenth.total(), float64(maxGrowth))
}
