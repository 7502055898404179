//go:build bench

package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/scheduler"
	"github.com/ferry/ferry/test/services"
)

var small = cloud.Resources{VCPUs: 1, RAMMiB: 512, DiskGiB: 1}

// populate makes hosts that are up, each with two servers.
func populate(t *testing.T, url string, count int) *db.DB {
	database, err := db.Open(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = database.Close() })
	_, err = schema.Migrate(t.Context(), database)
	require.NoError(t, err)
	const batch = 100
	for first := 0; first < count; first += batch {
		var rows []hostdb.Host
		var servers []serverdb.Server
		var claims []ledger.Claim
		for i := first; i < first+batch; i++ {
			name := fmt.Sprintf("host%05d", i)
			rows = append(rows, hostdb.Host{
				Name:       name,
				Total:      cloud.Resources{VCPUs: 64, RAMMiB: 1 << 18, DiskGiB: 4000},
				ReportedAt: db.Now(),
				AliveUntil: time.Now().Add(time.Hour).UnixMilli(),
			})
			for _, id := range []string{name + "a", name + "b"} {
				servers = append(servers, serverdb.Server{ID: id, Host: name, VMState: cloud.Active})
				claims = append(claims, ledger.Claim{ServerID: id, Host: name, Holds: small})
			}
		}
		require.NoError(t, database.Tx(t.Context(), func(tx *gorm.DB) error {
			return errors.Join(tx.Create(&rows).Error, tx.Create(&servers).Error, tx.Create(&claims).Error)
		}))
	}
	return database
}

// requestTime returns the median time of a request to the scheduler service. A claim is made between any two
// requests, as happens in a burst.
func requestTime(t *testing.T, database *db.DB) time.Duration {
	ctx, stop := context.WithCancel(t.Context())
	log := slog.New(slog.DiscardHandler)
	node, err := rpc.NewNode(ctx, rpc.InProcess(), time.Minute, log)
	require.NoError(t, err)
	var serving sync.WaitGroup
	defer func() { stop(); serving.Wait(); node.Close() }()
	serving.Go(func() { assert.NoError(t, scheduler.Run(ctx, config.Default().Scheduler, database, node, log)) })
	ask := func() (wire.Ranking, error) {
		return rpc.Call(ctx, node, wire.SchedulerQueue, wire.SelectHosts, wire.Placement{Needs: small})
	}
	require.Eventually(t, func() bool { _, err := ask(); return err == nil }, time.Minute, 10*time.Millisecond)

	times := make([]time.Duration, 301)
	for i := range times {
		start := time.Now()
		ranking, err := ask()
		times[i] = time.Since(start)
		require.NoError(t, err)
		best := ranking.Hosts[0]
		require.NoError(t, database.Tx(ctx, func(tx *gorm.DB) error {
			return ledger.Take(tx, ledger.Claim{ServerID: fmt.Sprint(i), Host: best.Host, Holds: small},
				ledger.Assumptions{Ratios: best.Ratios, Load: &best.Load})
		}), "the scheduler must have seen every claim before this one")
	}
	slices.Sort(times)
	return times[len(times)/2]
}

func TestARequestCostsFarLessThanReadingEveryHost(t *testing.T) {
	server := services.StartMariaDB(t)
	t.Logf("   100 hosts on MariaDB: a request takes %s", requestTime(t, populate(t, server.NewDatabase(t), 100)))
	database := populate(t, server.NewDatabase(t), 10_000)
	request, reads := requestTime(t, database), make([]time.Duration, 5)
	for i := range reads {
		start := time.Now()
		_, err := hosts.List(t.Context(), database)
		require.NoError(t, err)
		reads[i] = time.Since(start)
	}
	t.Logf("10,000 hosts on MariaDB: a request takes %s, and reading every host %s", request, slices.Min(reads))
	assert.Less(t, 20*request, slices.Min(reads))
}
