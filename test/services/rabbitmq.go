package services

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
)

// rabbitScript returns the path of one of RabbitMQ's own scripts. Debian's wrappers around them are avoided,
// because they require the system's account and directories.
func rabbitScript(name string) string {
	if prefix := os.Getenv(PrefixVariable); prefix != "" {
		return filepath.Join(prefix, "lib/rabbitmq/sbin", name)
	}
	return filepath.Join("/usr/lib/rabbitmq/bin", name)
}

// RabbitMQ is a running broker.
type RabbitMQ struct {
	*Daemon
	// Address is its host and port.
	Address string
	env     []string
}

// StartRabbitMQ runs a broker, and an Erlang port mapper of its own, until the test ends.
func StartRabbitMQ(t testing.TB) *RabbitMQ {
	t.Helper()
	return StartRabbitMQCluster(t, 1)[0]
}

// StartRabbitMQCluster runs brokers that have joined each other.
func StartRabbitMQCluster(t testing.TB, size int) (nodes []*RabbitMQ) {
	t.Helper()
	Need(t, "RabbitMQ")
	home, mapperPort := TempDir(t), FreePort(t)
	start(t, exec.Command(find(t, "epmd"), "-address", "127.0.0.1", "-port", mapperPort), home, mapperPort)
	const limit = "max_message_size = 16777216\n" // RabbitMQ 4's default
	var peers string
	for n := range size {
		nodes = append(nodes, startNode(t, fmt.Sprint("ferry", n, "@localhost"), home, mapperPort, limit+peers))
		peers = "cluster_formation.classic_config.nodes.1 = ferry0@localhost\n"
	}
	return nodes
}

// startNode runs one broker. The nodes of a cluster share home, which holds their Erlang cookie.
func startNode(t testing.TB, name, home, mapperPort, settings string) *RabbitMQ {
	dir, port := TempDir(t), FreePort(t)
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	const erlangFlags = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
	r := &RabbitMQ{Address: "127.0.0.1:" + port, env: []string{
		"PATH=" + filepath.Join(cmp.Or(os.Getenv(PrefixVariable), "/usr"), "bin") + ":/usr/bin:/bin",
		"HOME=" + home, "LANG=C.UTF-8", "ERL_EPMD_PORT=" + mapperPort,
		"RABBITMQ_NODENAME=" + name, "RABBITMQ_DIST_PORT=" + FreePort(t),
		"RABBITMQ_CONF_ENV_FILE=" + file("env.conf", ""),
		"RABBITMQ_CONFIG_FILE=" + file("rabbitmq.conf", "listeners.tcp.1 = 127.0.0.1:"+port+"\n"+settings),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + file("plugins", "[].\n"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(dir, "data"), "RABBITMQ_LOG_BASE=" + dir,
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + erlangFlags, "RABBITMQ_CTL_ERL_ARGS=" + erlangFlags,
	}}
	cmd := exec.Command(find(t, rabbitScript("rabbitmq-server")), "-noinput")
	// With this variable set, the script execs the broker. It would otherwise stay as the broker's parent.
	cmd.Env = append(slices.Clone(r.env), "RABBITMQ_ALLOW_INPUT=true")
	r.Daemon = start(t, cmd, dir, port)
	return r
}

// URL is how a client connects.
func (r *RabbitMQ) URL() string { return "amqp://guest:guest@" + r.Address + "/" }

// Control runs rabbitmqctl against the broker, and returns what it prints.
func (r *RabbitMQ) Control(t testing.TB, args ...string) string {
	t.Helper()
	cmd := exec.Command(rabbitScript("rabbitmqctl"), args...)
	cmd.Env = r.env
	output, err := process.Output(cmd)
	require.NoError(t, err, output)
	return output
}
