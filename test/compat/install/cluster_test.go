//go:build compat

package install_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func TestMovesOutliveEachNodeOfABrokerCluster(t *testing.T) {
	loopback(t)
	nodes, dir := services.StartRabbitMQCluster(t, 3), services.TempDir(t)
	var urls []string
	for _, node := range nodes {
		urls = append(urls, node.URL())
	}
	cmd := exec.Command(filepath.Join(checkout, "bin/ferry"), "dev",
		"--split", "--driver", "sim", "--dir", dir, "--hosts", "4",
		"--db", services.StartMariaDB(t).NewDatabase(t), "--bus",
		strings.Join(urls, ","), "--set", "bus.quorum_queues=true",
		"--set", "sim.step_delay=1s", "--set", "conductor.service_down_time=20s", "--set", "log.level=error")
	cmd.Stderr = t.Output()
	dev, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Stop(time.Minute)) })
	apitest.Until(t, "the cloud is ready", func() bool {
		_, err := os.Stat(filepath.Join(dir, "openrc"))
		return err == nil
	})
	admin := apitest.Login(t, "http://127.0.0.1:8774", "admin", run(t, dir, nil, "cat", "admin-password"))
	assert.NotContains(t, nodes[0].Control(t, "list_queues", "type"), "classic")
	roles := run(t, dir, nil, "sh", "-c", "cat run/*.pid")

	image, servers := admin.NewImage("raw", []byte("any bytes")), make([]apitest.Server, 6)
	for i := range servers {
		servers[i] = admin.Boot("1", image)
	}
	for round, node := range nodes {
		assert.Contains(t, node.Control(t, "eval", "rabbit_networking:connections_local()."),
			"<", "roles use the node that is to die")
		for _, s := range servers {
			s.Act(apitest.Migrate).Want(http.StatusAccepted)
		}
		apitest.Until(t, "a disk is on its way", func() bool {
			return slices.Contains(servers[0].Latest().Each("steps", "name"), "precopy")
		})
		node.Kill(t)
		killed := time.Now()
		for _, s := range servers {
			op := s.Settles("VERIFY_RESIZE")
			require.Equal(t, "done", op.Text("state"), "%s", op.Body)
		}
		t.Logf("the moves ended %.1f s after node %d was killed", time.Since(killed).Seconds(), round+1)
		for _, s := range servers {
			assert.Contains(t, s.Console(), fmt.Sprint("earlier_writes=", 2*(round+1)))
			s.Does(apitest.Confirm, "ACTIVE")
		}
		assert.Equal(t, "[]", admin.Post("/ferry/v1/doctor", "{}").Text("diagnosis/findings"))
		node.Start(t)
	}
	assert.Equal(t, roles, run(t, dir, nil, "sh", "-c", "cat run/*.pid"), "no role had to be restarted")
}

func TestABrokerThatIsCutOffWithNoWordIsLeftForTheNext(t *testing.T) {
	loopback(t)
	broker := services.StartRabbitMQ(t)
	const doomed = "192.0.2.99"
	run(t, "", nil, "ip", "address", "add", doomed, "dev", "lo")
	proxy := services.StartProxyAt(t, doomed+":0", broker.Address)
	cfg := config.Default().Bus
	cfg.TransportURL = config.URLs{"amqp://guest:guest@" + proxy.Address, broker.URL()}
	transport, err := rpc.DialRabbit(t.Context(), cfg, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	defer func() { _ = transport.Close() }()
	_, err = transport.Consume(t.Context(), rpc.Queue{Name: "idle"}, func(rpc.Delivery) {})
	require.NoError(t, err)

	run(t, "", nil, "ip", "address", "delete", doomed+"/32", "dev", "lo")
	cut := time.Now()
	apitest.Until(t, "the loss is noticed", func() bool { return transport.Check() != nil })
	t.Logf("a role that only listens noticed after %.1f s", time.Since(cut).Seconds())
	assert.Less(t, time.Since(cut), cfg.Heartbeat.Duration, "it did not take a missed heartbeat")
	require.NoError(t, transport.Publish(t.Context(), "idle", nil, time.Minute))
}
