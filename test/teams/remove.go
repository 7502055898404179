package teams

import (
	"net/http"
	"slices"

	"github.com/ferry/ferry/test/apitest"
)

// RemoveNetworks deletes every port and router, and every network but those named. The servers must be gone.
func (s *Site) RemoveNetworks(except ...string) {
	u := s.Admin
	deleteAll := func(kind, query string) {
		for _, id := range u.Find(kind, query, "id") {
			apitest.Resource{User: u, Kind: kind, ID: id}.Delete()
		}
	}
	deleteAll("floatingip", "")
	for _, id := range u.Find("router", "", "id") {
		for _, port := range u.Find("port", "device_owner=network:router_interface&device_id="+id, "id") {
			u.Do(http.MethodPut, apitest.Neutron+"routers/"+id+"/remove_router_interface",
				apitest.JSONf(`{"port_id": %s}`, port)).Want(http.StatusOK)
		}
	}
	deleteAll("router", "")
	deleteAll("port", "")
	for _, name := range slices.Compact(slices.Sorted(slices.Values(u.Find("network", "", "name")))) {
		if !slices.Contains(except, name) {
			deleteAll("network", "name="+name)
		}
	}
}
