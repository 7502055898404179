package networkapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/catalog/routers"
	"github.com/ferry/ferry/catalog/secgroups"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/fault"
)

// Actions are the server actions that change a server's groups and floating addresses.
var Actions = map[string]func(base *nova.Base, r *nova.Request, args json.RawMessage) error{
	"addSecurityGroup":    addGroup,
	"removeSecurityGroup": removeGroup,
	"addFloatingIp":       addFloating,
	"removeFloatingIp":    removeFloating,
}

// changePorts runs fn on the server's ports, in their order, unless the server is locked. It holds the server's row,
// so that a port is not attached or detached meanwhile.
func changePorts(
	base *nova.Base, r *nova.Request, things string, fn func(*gorm.DB, *serverdb.Server, []networkdb.Port) error,
) error {
	err := base.DB.Tx(r.Context(), func(tx *gorm.DB) error {
		server, err := servers.Get(db.Locked(tx), r.Caller, r.Var("id"))
		err = cmp.Or(err, base.NetworkStore.RequireOVN(things), servers.RequireUnlocked(&server, r.Caller))
		if err != nil {
			return err
		} else if err := networkdb.Lock(tx); err != nil {
			return err
		}
		ports, err := networkdb.Ports(tx.Where("server_id = ?", server.ID).Order("position"))
		if err != nil {
			return err
		}
		return fn(tx, &server, ports)
	})
	if err == nil {
		base.NetworkStore.Wake(r.Context())
	}
	return err
}

func changeGroups(
	base *nova.Base, r *nova.Request, action string, encoded json.RawMessage,
	fn func(tx *gorm.DB, ports []networkdb.Port, groupID string) error,
) error {
	args, err := rest.Parse[struct {
		Name string `json:"name" is:"required,min=1"`
	}](action, encoded)
	if err != nil {
		return err
	}
	return changePorts(base, r, groupsName, func(tx *gorm.DB, server *serverdb.Server, ports []networkdb.Port) error {
		ids, err := secgroups.Resolve(tx, server.ProjectID, []string{args.Name})
		if err != nil {
			return err
		}
		return fn(tx, ports, ids[0])
	})
}

// addGroup puts all of a server's ports into a group, or none of them.
func addGroup(base *nova.Base, r *nova.Request, args json.RawMessage) error {
	return changeGroups(base, r, "addSecurityGroup", args,
		func(tx *gorm.DB, ports []networkdb.Port, id string) (err error) {
			if len(ports) == 0 {
				return fault.New(fault.Invalid, "Instance %s has no port to put into a security group.", r.Var("id"))
			}
			for i := 0; i < len(ports) && err == nil; i++ {
				if !slices.Contains(ports[i].Groups, id) {
					err = networks.SetGroups(tx, &ports[i], append(ports[i].Groups, id))
				}
			}
			return err
		})
}

func removeGroup(base *nova.Base, r *nova.Request, args json.RawMessage) error {
	return changeGroups(base, r, "removeSecurityGroup", args,
		func(tx *gorm.DB, ports []networkdb.Port, id string) (err error) {
			ports = slices.DeleteFunc(ports, func(port networkdb.Port) bool { return !slices.Contains(port.Groups, id) })
			if len(ports) == 0 {
				return fault.New(fault.NotFound, "Security group %s is not associated with instance %s.", id, r.Var("id"))
			}
			for i := 0; i < len(ports) && err == nil; i++ {
				err = networks.SetGroups(tx, &ports[i],
					slices.DeleteFunc(ports[i].Groups, func(g string) bool { return g == id }))
			}
			return err
		})
}

func changeFloating(
	base *nova.Base, r *nova.Request, address string, argsErr error,
	fn func(*gorm.DB, *networkdb.FloatingIP, []networkdb.Port) error,
) error {
	if r.Version >= floatingActionsEnd && base.NetworkStore.Settings.HasOVN() {
		return fault.New(fault.NotFound, "This action is gone from microversion 2.%d on.", floatingActionsEnd)
	} else if argsErr != nil {
		return argsErr
	}
	return changePorts(base, r, floatingName, func(tx *gorm.DB, _ *serverdb.Server, ports []networkdb.Port) error {
		ip, _ := netip.ParseAddr(address) // The schema has checked it.
		floating, err := routers.FindByAddress(tx, r.Caller, ip)
		if err != nil {
			return err
		}
		return fn(tx, &floating, ports)
	})
}

// addFloating leads a floating address to the fixed one that is named, or else to the first that a router can reach.
func addFloating(base *nova.Base, r *nova.Request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		Address string  `json:"address" is:"required,min=1,ip"`
		Fixed   *string `json:"fixed_address" is:"ipv4"`
	}]("addFloatingIp", encoded)
	wanted := rest.OrEmpty(args.Fixed)
	return changeFloating(base, r, args.Address, err,
		func(tx *gorm.DB, floating *networkdb.FloatingIP, ports []networkdb.Port) error {
			var unreachable error
			for i := range ports {
				for _, ip := range ports[i].IPs {
					if ip.Is6() || wanted != "" && wanted != ip.String() {
						continue
					}
					err := routers.Associate(tx, r.Caller, floating, ports[i].ID, ip)
					if !fault.Is(err, fault.NotFound) && (ports[i].UnderOVN() || wanted != "") {
						return asInvalid(err)
					}
					unreachable = cmp.Or(unreachable, err)
				}
			}
			return cmp.Or(asInvalid(unreachable), error(fault.New(fault.Invalid, "Instance %s has no fixed %s.",
				r.Var("id"), cmp.Or(wanted, "IPv4 address"))))
		})
}

// asInvalid gives any refusal the one status that Nova has for a failed association.
func asInvalid(err error) error {
	if _, refused := errors.AsType[*networkdb.Refusal](err); refused {
		return fault.New(fault.Invalid, "%v", err)
	}
	return err
}

func removeFloating(base *nova.Base, r *nova.Request, encoded json.RawMessage) error {
	args, err := rest.Parse[struct {
		Address string `json:"address" is:"required,min=1,ip"`
	}]("removeFloatingIp", encoded)
	return changeFloating(base, r, args.Address, err,
		func(tx *gorm.DB, floating *networkdb.FloatingIP, ports []networkdb.Port) error {
			if !slices.ContainsFunc(ports, func(port networkdb.Port) bool { return port.ID == floating.PortID }) {
				return fault.New(fault.Conflict, "Floating IP %s is not associated with instance %s.",
					floating.Address, r.Var("id"))
			}
			return routers.Disassociate(tx, floating)
		})
}
