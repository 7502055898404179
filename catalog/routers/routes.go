package routers

import (
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

const maxRoutes = 100

// SetRoutes replaces a router's static routes. Call Save afterwards.
func SetRoutes(tx *gorm.DB, caller cloud.Caller, router *networkdb.Router, routes []vm.Route) error {
	if len(routes) > maxRoutes {
		return networkdb.Refuse(fault.Invalid, "RoutesExhausted", "A router may have at most %d routes, not %d.",
			maxRoutes, len(routes))
	}
	w, err := wiringOf(tx, router)
	for i := 0; i < len(routes) && err == nil; i++ {
		if !slices.Contains(router.Routes, routes[i]) {
			err = w.checkRoute(tx, caller, routes[i])
		}
	}
	router.Routes = routes
	return err
}

func (w wiring) checkRoute(read *gorm.DB, caller cloud.Caller, route vm.Route) error {
	refuse := func(why string) error {
		return networkdb.Refuse(fault.Invalid, "InvalidRoutes", "Invalid route to %s through %s: %s.",
			route.Destination, route.NextHop, why)
	}
	l, reached := w.linkTo(route.NextHop)
	switch {
	case !reached:
		return refuse("the nexthop is not connected with router")
	case slices.Contains(l.port.IPs, route.NextHop):
		return refuse("the nexthop is used by router")
	case !l.isGateway() || caller.Admin():
		return nil
	}
	// Another project's router would pass such traffic on to its private networks.
	taken, err := db.Exists[serverdb.Address](read.Where("network_id = ? AND number = ?",
		l.port.NetworkID, networkdb.Number(route.NextHop)))
	inPool := slices.ContainsFunc(l.subnet.Pools, func(pool networkdb.Pool) bool {
		return !route.NextHop.Less(pool.Start) && !pool.End.Less(route.NextHop)
	})
	if (taken || inPool) && route.NextHop != l.subnet.Gateway {
		return networkdb.Forbidden(
			"%s is an address that the external network gives to projects, so only an administrator "+
				"may route through it.",
			route.NextHop,
		)
	}
	return err
}
