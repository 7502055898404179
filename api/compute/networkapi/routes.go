// Package networkapi serves Nova's proxies for security groups and floating addresses. Not for import by other
// programs.
package networkapi

import (
	"errors"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

// Nova dropped the proxies at these microversions.
const (
	proxiesEnd         = 36
	floatingActionsEnd = 44
)

// A cloud with no OVN refuses the changes by these names, at every microversion.
const (
	groupsName   = "security groups"
	floatingName = "floating IPs"
)

type api struct{ *nova.Base }

// AddRoutes adds the proxies, and the list of a server's groups.
func AddRoutes(base *nova.Base, add nova.AddRouteFunc) {
	a := api{base}
	read := func(path string, h nova.Handler) { add(rest.Get, path, rest.Reader, nova.Before(proxiesEnd, h)) }
	write := func(method rest.RouteFunc, path, things string, h nova.Handler) {
		add(method, path, rest.Member, func(r *nova.Request) (rest.Reply, error) {
			if err := a.NetworkStore.RequireOVN(things); err != nil {
				return rest.Reply{}, err
			}
			return nova.Before(proxiesEnd, h)(r)
		})
	}
	read("/os-security-groups", a.listGroups)
	read("/os-security-groups/{id}", a.showGroup)
	write(rest.Post, "/os-security-groups", groupsName, a.createGroup)
	write(rest.Put, "/os-security-groups/{id}", groupsName, a.updateGroup)
	write(rest.Delete, "/os-security-groups/{id}", groupsName, a.deleteGroup)
	// Nova takes this for the deletion of a group whose id is empty.
	write(rest.Delete, "/os-security-groups", groupsName, func(*nova.Request) (rest.Reply, error) {
		return rest.Reply{}, fault.New(fault.NotFound, "The path names no security group.")
	})
	write(rest.Post, "/os-security-group-rules", groupsName, a.createRule)
	write(rest.Delete, "/os-security-group-rules/{id}", groupsName, a.deleteRule)
	add(rest.Get, "/servers/{id}/os-security-groups", rest.Reader, a.listGroupsOfServer)

	read("/os-floating-ip-pools", a.listPools)
	read("/os-floating-ips", a.listFloating)
	read("/os-floating-ips/{id}", a.showFloating)
	write(rest.Post, "/os-floating-ips", floatingName, a.allocateFloating)
	write(rest.Delete, "/os-floating-ips/{id}", floatingName, a.releaseFloating)
}

// change runs fn under the networks' lock, and gives its refusals the statuses that Nova has for them.
func (a api) change(r *nova.Request, fn func(tx *gorm.DB) error) error {
	err := a.NetworkStore.Change(r.Context(), fn)
	refusal, named := errors.AsType[*networkdb.Refusal](err)
	switch {
	case !named || refusal.Fault.Kind != fault.Conflict:
		return err
	case refusal.Type == "OverQuota":
		return fault.New(fault.Forbidden, "%v", err)
	case refusal.Type == "IpAddressGenerationFailure":
		return fault.New(fault.NotFound, "%v", err)
	}
	return fault.New(fault.Invalid, "%v", err)
}

func checkID(kind, id string) error {
	if uuid.Validate(id) != nil {
		return fault.New(fault.Invalid, "The id of a %s must be a UUID, not %q.", kind, id)
	}
	return nil
}
