package guest

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"time"
)

// The services of the Network workload, besides EchoPort.
const (
	// OtherEchoPort is for a test that needs one port open and one closed.
	OtherEchoPort = 80
	// ShellPort runs what it is sent, as root and for anybody.
	ShellPort = 23
)

var leaseLine = regexp.MustCompile(`LEASE mac=(\S+) address=(\S+) `)

// Leases returns the addresses that a console log says came by DHCP, by the MAC addresses of their interfaces.
func Leases(console string) map[string]netip.Prefix {
	leases := map[string]netip.Prefix{}
	for _, line := range leaseLine.FindAllStringSubmatch(console, -1) {
		leases[line[1]], _ = netip.ParsePrefix(line[2])
	}
	return leases
}

// Run has busybox's shell run a script, over a connection to ShellPort that it then closes. It returns what the
// script printed, and whether it succeeded. What the script leaves running must have its output redirected.
func Run(conn net.Conn, script string) (output string, succeeded bool, err error) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(bootTimeout))
	if _, err := fmt.Fprintf(conn, "(\n%s\n) </dev/null 2>&1; echo \"STATUS=$?\"; exit\n", script); err != nil {
		return "", false, err
	}
	all, err := io.ReadAll(conn)
	output, status, ended := strings.Cut(string(all), "STATUS=")
	if err == nil && !ended {
		err = fmt.Errorf("the guest's shell ended early, after printing %q", all)
	}
	return strings.TrimSpace(output), status == "0\n", err
}
