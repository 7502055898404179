package serverapi

import (
	"net/netip"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/fault"
)

type addressView struct {
	Version int    `json:"version"`
	Address string `json:"addr"`
	Type    string `json:"OS-EXT-IPS:type,omitempty"`
	MAC     string `json:"OS-EXT-IPS-MAC:mac_addr,omitempty"`
}

type groupName struct {
	Name string `json:"name" is:"required,min=1"`
}

func viewAddresses(ports interfaces.Summary, extended bool) map[string][]addressView {
	byNetwork := map[string][]addressView{}
	for _, address := range ports.Addresses {
		view := addressView{Version: 4, Address: address.IP.String()}
		if address.IP.Is6() {
			view.Version = 6
		}
		if extended {
			view.Type, view.MAC = "fixed", address.MAC
		}
		if extended && address.Floating {
			view.Type = "floating"
		}
		byNetwork[address.Network] = append(byNetwork[address.Network], view)
	}
	return byNetwork
}

func viewGroups(ports interfaces.Summary) []groupName {
	return rest.Map(ports.Groups, func(name *string) groupName { return groupName{*name} })
}

func (a *api) portsOf(r *nova.Request, serverID string) (interfaces.Summary, error) {
	summaries, err := interfaces.Summarize(a.DB.Read(r.Context()), serverID)
	return summaries[serverID], err
}

func (a *api) addresses(r *nova.Request) (map[string][]addressView, error) {
	server, err := a.server(r)
	if err != nil {
		return nil, err
	}
	ports, err := a.portsOf(r, server.ID)
	return viewAddresses(ports, false), err
}

func (a *api) listAddresses(r *nova.Request) (rest.Reply, error) {
	byNetwork, err := a.addresses(r)
	return rest.OK("addresses", byNetwork), err
}

func (a *api) listAddressesOnNetwork(r *nova.Request) (rest.Reply, error) {
	byNetwork, err := a.addresses(r)
	found := byNetwork[r.Var("label")]
	if err == nil && found == nil {
		err = fault.New(fault.NotFound, "Instance %s is not a member of network %s.", r.Var("id"), r.Var("label"))
	}
	return rest.OK(r.Var("label"), found), err
}

// addAddressTests adds the filters ip and ip6, which match fixed and floating addresses.
func (a *api) addAddressTests(r *nova.Request, filter *servers.Filter) error {
	for _, key := range []string{"ip", "ip6"} {
		if !r.Query.Has(key) {
			continue
		}
		pattern, err := queryPattern(r, key)
		if err != nil {
			return err
		}
		found, err := interfaces.ServersWith(a.DB.Read(r.Context()), filter.ProjectID, func(ip netip.Addr) bool {
			return ip.Is6() == (key == "ip6") && pattern.MatchString(ip.String())
		})
		if err != nil {
			return err
		}
		filter.Tests = append(filter.Tests, func(s *serverdb.Server) bool { return found[s.ID] })
	}
	return nil
}
