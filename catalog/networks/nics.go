package networks

import (
	"net/netip"

	"github.com/ferry/ferry/internal/cloud"
)

// NICs gives ports their networks' settings.
func (c Catalog) NICs(ports []cloud.Port) (nics []cloud.NIC, err error) {
	for _, port := range ports {
		n, err := c.Get(port.NetworkID)
		if err != nil {
			return nil, err
		}
		nics = append(nics, cloud.NIC{NetworkID: n.ID, Bridge: n.Bridge, MAC: port.MAC, Address: netip.PrefixFrom(port.IP, n.CIDR.Bits()), Gateway: n.Gateway, DNS: n.DNS})
	}
	return nics, nil
}
