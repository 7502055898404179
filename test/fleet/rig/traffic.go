package rig

import (
	"net/netip"
	"os"
	"strconv"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Received returns the kernel's count of received bytes for each of this process's connections to the master,
// keyed by local port. Those are the connections of the minions that Start runs.
func (c *Cluster) Received() map[int]uint64 {
	master := netip.MustParseAddrPort(c.Master.Config.Master.Listen)
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(c.T, err)
	port := func(address unix.Sockaddr, _ error) int {
		if inet, ok := address.(*unix.SockaddrInet4); ok {
			return inet.Port
		}
		return 0
	}
	received := map[int]uint64{}
	for _, descriptor := range descriptors {
		fd, _ := strconv.Atoi(descriptor.Name())
		if port(unix.Getpeername(fd)) != int(master.Port()) {
			continue
		}
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			received[port(unix.Getsockname(fd))] = info.Bytes_received
		}
	}
	return received
}

// Touched counts the connections that have received data, been opened or been closed since Received returned
// before.
func (c *Cluster) Touched(before map[int]uint64) (n int) {
	after := c.Received()
	for port, bytes := range after {
		if earlier, existed := before[port]; !existed || bytes != earlier {
			n++
		}
	}
	for port := range before {
		if _, exists := after[port]; !exists {
			n++
		}
	}
	return n
}
