package networkdb

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestADHCPOptionThatOVNCouldNotTakeIsRefused(t *testing.T) {
	v4, v6 := []netip.Addr{netip.MustParseAddr("10.0.0.5")}, []netip.Addr{netip.MustParseAddr("fd00::5")}
	for option, refusal := range map[DHCPOption]string{
		{"server_mac", "02:00:00:00:00:01", 4}:         "is not supported for IPv4. These are: bootfile-name, ",
		{"bootfile-name", "boot", 6}:                   "is not supported for IPv6",
		{"bootfile-name", `a", mtu = "b`, 4}:           "no double quote or backslash",
		{"bootfile-name", `a\`, 4}:                     "no double quote or backslash",
		{"bootfile-name", "a\n", 4}:                    "printable ASCII",
		{"bootfile-name", strings.Repeat("a", 256), 4}: "1 to 255",
		{"mtu", "67", 4}:                               "a whole number from 68 to 65535",
		{"mtu", "1400); drop; (", 4}:                   "a whole number",
		{"dns-server", "10.0.0.1, fd00::1", 4}:         "1 to 8 IPv4 addresses",
		{"dns-server", "fe80::1%a)", 6}:                "IPv6 addresses",
		{"dns-server", " , ", 4}:                       "IPv4 addresses",
		{"router", "10.0.0.1,10.0.0.2", 4}:             "an IPv4 address",
		{"server-ip-address", "fd00::1", 4}:            "an IPv4 address",
		{"domain-search", "a..example", 4}:             "domain names",
	} {
		assert.ErrorContains(t, option.Check(v4), refusal, option)
	}
	assert.NoError(t, DHCPOption{"server-ip-address", "fd00::1", 4}.Check(v6))
}
