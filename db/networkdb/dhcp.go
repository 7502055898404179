package networkdb

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

// maxDHCPValue is the most bytes that an option of DHCPv4 holds.
const maxDHCPValue = 255

// dhcpKind gives OVN's name for an option, and parses a user's value into OVN's syntax.
type dhcpKind struct {
	name  string
	parse func(string) (string, error)
}

// dhcpKinds lists the options of each IP version by the names that Neutron takes, which are dnsmasq's.
var dhcpKinds = map[int]map[string]dhcpKind{
	4: {
		"bootfile-name":       {"bootfile_name", quoted},
		"default-ttl":         {"default_ttl", number(1, 255)},
		"dns-server":          {"dns_server", addresses(4, 8)},
		"domain-name":         {"domain_name", domains(1)},
		"domain-search":       {"domain_search_list", domains(6)},
		"lease-time":          {"lease_time", number(120, 1<<31-1)},
		"log-server":          {"log_server", addresses(4, 8)},
		"mtu":                 {"mtu", number(68, 65535)},
		"ntp-server":          {"ntp_server", addresses(4, 8)},
		"path-prefix":         {"path_prefix", quoted},
		"router":              {"router", addresses(4, 1)},
		serverAddress:         {"next_server", addresses(4, 1)},
		"tftp-server":         {"tftp_server", quoted},
		"tftp-server-address": {"tftp_server_address", addresses(4, 8)},
		"wpad":                {"wpad", quoted},
	},
	6: {
		"dns-server":    {"dns_server", addresses(6, 8)},
		"domain-search": {"domain_search", domains(1)},
	},
}

const serverAddress = "server-ip-address"

// ForOVN returns the option's name and value in OVN's syntax, or the reason why OVN could not take it.
func (o DHCPOption) ForOVN() (name, value string, err error) {
	kind, known := dhcpKinds[o.IPVersion][o.Name]
	if !known {
		return "", "", fault.New(fault.Invalid, "The DHCP option %q is not supported for IPv%d. These are: %s.",
			o.Name, o.IPVersion, strings.Join(slices.Sorted(maps.Keys(dhcpKinds[o.IPVersion])), ", "))
	}
	if value, err = kind.parse(o.Value); err != nil {
		return "", "", fault.New(fault.Invalid, "The value of the DHCP option %s must be %v.", o.Name, err)
	}
	return kind.name, value, nil
}

// Check refuses an option that OVN could not take on a port with these addresses.
func (o DHCPOption) Check(ips []netip.Addr) error {
	// Clients name an IPv6 boot server without giving the IP version. A port with no IPv4 gets no DHCPv4 to spoil.
	if o.Name == serverAddress && o.IPVersion == 4 && !slices.ContainsFunc(ips, netip.Addr.Is4) {
		if _, err := addresses(6, 1)(o.Value); err == nil {
			return nil
		}
	}
	_, _, err := o.ForOVN()
	return err
}

var (
	// plainText is printable ASCII without the two characters that would end or escape a string.
	plainText  = regexp.MustCompile(`^[ !#-\[\]-~]+$`)
	domainName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*$`)
)

func quoted(text string) (string, error) {
	if len(text) > maxDHCPValue || !plainText.MatchString(text) {
		return "", errors.New("1 to 255 printable ASCII characters, with no double quote or backslash")
	}
	return `"` + text + `"`, nil
}

func number(least, most int) func(string) (string, error) {
	return func(text string) (string, error) {
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || n < least || n > most {
			return "", fmt.Errorf("a whole number from %d to %d", least, most)
		}
		return strconv.Itoa(n), nil
	}
}

func items(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

func upTo(most int, one, many string) error {
	if most == 1 {
		return errors.New(one)
	}
	return fmt.Errorf("1 to %d %s, with commas between them", most, many)
}

func addresses(version, most int) func(string) (string, error) {
	wrong := upTo(most, fmt.Sprintf("an IPv%d address", version), fmt.Sprintf("IPv%d addresses", version))
	return func(text string) (string, error) {
		list := items(text)
		for i, item := range list {
			ip, err := netip.ParseAddr(item)
			if err != nil || ip.Is4() != (version == 4) || ip.Zone() != "" || ip.Is4In6() {
				return "", wrong
			}
			list[i] = ip.String()
		}
		switch {
		case len(list) == 0 || len(list) > most:
			return "", wrong
		case len(list) == 1:
			return list[0], nil
		}
		return "{" + strings.Join(list, ", ") + "}", nil
	}
}

func domains(most int) func(string) (string, error) {
	// Each name takes two more bytes on the wire.
	room := maxDHCPValue - 2*most
	wrong := fmt.Errorf("%w, of at most %d characters", upTo(most, "a domain name", "domain names"), room)
	return func(text string) (string, error) {
		list := items(text)
		joined := strings.Join(list, ",")
		malformed := func(name string) bool { return !domainName.MatchString(name) }
		if len(list) == 0 || len(list) > most || len(joined) > room || slices.ContainsFunc(list, malformed) {
			return "", wrong
		}
		return `"` + joined + `"`, nil
	}
}
