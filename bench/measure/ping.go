package measure

import (
	"bytes"
	"net/netip"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
)

var reply = regexp.MustCompile(`(?m)^\[([\d.]+)\] \d+ bytes from`)

// LongestGap pings a guest every 10 ms, from before fn until after it, and returns the longest time between two
// replies in seconds. The pings come from the network namespace at a path, or from the test's own if that is "".
func LongestGap(t *testing.T, namespace string, address netip.Addr, fn func()) (longest float64) {
	command := func(flags ...string) *exec.Cmd {
		args := append(flags, address.String())
		if namespace == "" {
			return exec.Command("ping", args...)
		}
		return exec.Command("nsenter", append([]string{"--net=" + namespace, "ping"}, args...)...)
	}
	answers := func() {
		apitest.Until(t, "the guest answers", func() bool {
			_, err := process.Output(command("-q", "-i", "0.05", "-c", "5", "-w", "2"))
			return err == nil
		})
	}
	answers()
	var output bytes.Buffer
	cmd := command("-D", "-n", "-i", "0.01", "-c", "60000")
	cmd.Stdout = &output
	ping, err := process.Start(cmd)
	require.NoError(t, err)
	answers()
	fn()
	answers()
	require.NoError(t, syscall.Kill(ping.PID(), syscall.SIGINT))
	_ = ping.Wait()
	var times []float64
	for _, match := range reply.FindAllStringSubmatch(output.String(), -1) {
		at, err := strconv.ParseFloat(match[1], 64)
		require.NoError(t, err)
		times = append(times, at)
	}
	require.Greater(t, len(times), 20)
	for i := 1; i < len(times); i++ {
		longest = max(longest, times[i]-times[i-1])
	}
	return longest
}
