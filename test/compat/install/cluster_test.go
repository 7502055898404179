//go:build compat

package install_test

import (
	"fmt"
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

	"github.com/ferry/ferry/internal/process"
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
	cmd := exec.Command(filepath.Join(checkout, "bin/ferry"), "dev", "--split", "--driver", "sim", "--dir", dir, "--hosts", "4",
		"--db", services.StartMariaDB(t).NewDatabase(t), "--bus", strings.Join(urls, ","), "--set", "bus.quorum_queues=true",
		"--set", "sim.step_delay=1s", "--set", "conductor.service_down_time=20s", "--set", "log.level=error")
	cmd.Stderr = t.Output()
	dev, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Stop(time.Minute)) })
	apitest.Until(t, "the cloud is ready", func() bool { _, err := os.Stat(filepath.Join(dir, "openrc")); return err == nil })
	admin := apitest.Login(t, "http://127.0.0.1:8774", "admin", run(t, dir, nil, "cat", "admin-password"))
	assert.NotContains(t, nodes[0].Control(t, "list_queues", "type"), "classic")
	roles := run(t, dir, nil, "sh", "-c", "cat run/*.pid")

	image, servers := admin.NewImage("raw", []byte("any bytes")), make([]apitest.Server, 6)
	for i := range servers {
		servers[i] = admin.Boot("1", image)
	}
	for round, node := range nodes {
		assert.Contains(t, node.Control(t, "eval", "rabbit_networking:connections_local()."), "<", "roles use the node that is to die")
		for _, s := range servers {
			s.Act(apitest.Migrate).Want(http.StatusAccepted)
		}
		apitest.Until(t, "a disk is on its way", func() bool { return slices.Contains(servers[0].Latest().Each("steps", "name"), "precopy") })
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
