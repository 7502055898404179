package network

import (
	"net/netip"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/catalog/servers"
)

// resource holds the fields that every Neutron resource has. Networks and subnets belong to no project.
type resource struct {
	ID          string      `json:"id"`
	Name        string      `json:"name"`
	Description string      `json:"description"`
	ProjectID   string      `json:"project_id"`
	TenantID    string      `json:"tenant_id"`
	Tags        [0]struct{} `json:"tags"`
}

type networkView struct {
	resource
	Status   string    `json:"status"`
	Up       bool      `json:"admin_state_up"`
	Shared   bool      `json:"shared"`
	External bool      `json:"router:external"`
	Subnets  [1]string `json:"subnets"`
}

func subnetID(networkID string) string { return derivedID("subnet:" + networkID) }

func (a *api) findNetworks(*rest.Request) ([]networkView, error) {
	return rest.Map(a.networks, func(n *networks.Network) networkView {
		return networkView{
			resource: resource{ID: n.ID, Name: n.Name},
			Status:   "ACTIVE",
			Up:       true,
			Shared:   true,
			Subnets:  [1]string{subnetID(n.ID)},
		}
	}), nil
}

type subnetView struct {
	resource
	NetworkID string       `json:"network_id"`
	Version   int          `json:"ip_version"`
	CIDR      netip.Prefix `json:"cidr"`
	Gateway   *netip.Addr  `json:"gateway_ip"`
	DNS       []netip.Addr `json:"dns_nameservers"`
	DHCP      bool         `json:"enable_dhcp"`
	Routes    [0]struct{}  `json:"host_routes"`
	Pools     [1]struct {
		Start netip.Addr `json:"start"`
		End   netip.Addr `json:"end"`
	} `json:"allocation_pools"`
}

func (a *api) findSubnets(*rest.Request) ([]subnetView, error) {
	return rest.Map(a.networks, func(n *networks.Network) subnetView {
		view := subnetView{
			resource:  resource{ID: subnetID(n.ID), Name: n.Name},
			NetworkID: n.ID,
			Version:   4,
			CIDR:      n.CIDR,
			DNS:       append([]netip.Addr{}, n.DNS...),
		}
		view.Pools[0].Start, view.Pools[0].End = n.Pool()
		if n.CIDR.Addr().Is6() {
			view.Version = 6
		}
		if n.Gateway.IsValid() {
			view.Gateway = &n.Gateway
		}
		return view
	}), nil
}

type portView struct {
	resource
	NetworkID      string      `json:"network_id"`
	Status         string      `json:"status"`
	Up             bool        `json:"admin_state_up"`
	MAC            string      `json:"mac_address"`
	FixedIPs       [1]fixedIP  `json:"fixed_ips"`
	ServerID       string      `json:"device_id"`
	Owner          string      `json:"device_owner"`
	SecurityGroups [0]struct{} `json:"security_groups"`
}

type fixedIP struct {
	SubnetID string     `json:"subnet_id"`
	IP       netip.Addr `json:"ip_address"`
}

func (a *api) findPorts(r *rest.Request) ([]portView, error) {
	found, err := servers.Ports(a.db.Read(r.Context()), r.Caller, r.Query["device_id"])
	return rest.Map(found, func(port *servers.Port) portView {
		status := "DOWN"
		if port.Running {
			status = "ACTIVE"
		}
		return portView{
			resource:  resource{ID: port.ID, ProjectID: port.ProjectID, TenantID: port.ProjectID},
			NetworkID: port.NetworkID,
			Status:    status,
			Up:        true,
			MAC:       port.MAC,
			ServerID:  port.ServerID,
			Owner:     "compute:nova",
			FixedIPs:  [1]fixedIP{{subnetID(port.NetworkID), port.Settings.Address.Addr()}},
		}
	}), err
}
