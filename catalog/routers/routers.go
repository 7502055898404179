// Package routers keeps routers and floating addresses. A function that takes a transaction needs one that holds
// networkdb.Lock. Not for import by other programs.
package routers

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

func invalid(format string, args ...any) error {
	return networkdb.Refuse(fault.Invalid, "BadRequest", format, args...)
}

// Find returns a router. Another project's router is reported as not found.
func Find(read *gorm.DB, caller cloud.Caller, id string) (networkdb.Router, error) {
	missing := networkdb.Refuse(fault.NotFound, "RouterNotFound", "Router %s could not be found.", id)
	router, err := db.One[networkdb.Router](read.Where("id = ?", id), missing)
	if err == nil && !caller.CanSee(router.ProjectID) {
		return networkdb.Router{}, missing
	}
	return router, err
}

// Create stores a new router, which may have been given its gateway.
func Create(tx *gorm.DB, router *networkdb.Router) error {
	if err := quotas.AdmitNetworking(tx, router.ProjectID, quotas.Routers, 1); err != nil {
		return err
	}
	return cmp.Or(tx.Create(router).Error, networkdb.Touch(tx, networkdb.KindRouter, router.ID))
}

// Save stores a router that has been changed. It refuses a change that leaves one of its routes with no next hop.
func Save(tx *gorm.DB, router *networkdb.Router) error {
	w, err := wiringOf(tx, router)
	if err != nil {
		return err
	}
	for _, route := range router.Routes {
		if _, reached := w.linkTo(route.NextHop); !reached {
			return networkdb.Conflict("RouterInterfaceInUseByRoute",
				"Router %s needs that subnet for its route to %s through %s. Remove the route first.",
				router.ID, route.Destination, route.NextHop)
		}
	}
	return cmp.Or(networkdb.Save(tx, router, "disabled", "gateway_port_id", "snat", "routes"),
		networkdb.Touch(tx, networkdb.KindRouter, router.ID))
}

// Delete removes a router that has no interfaces, and its gateway.
func Delete(tx *gorm.DB, router *networkdb.Router) error {
	port, err := db.One[networkdb.Port](tx.Select("id").
		Where("device_id = ? AND device_owner = ?", router.ID, networkdb.OwnerRouterInterface), nil)
	if port.ID != "" {
		err = networkdb.Conflict("RouterInUse", "Router %s still has ports, such as %s. Remove its interfaces first.",
			router.ID, port.ID)
	}
	if err != nil {
		return err
	} else if err := ClearGateway(tx, router); err != nil {
		return err
	}
	return cmp.Or(tx.Delete(router).Error, networkdb.Touch(tx, networkdb.KindRouter, router.ID))
}
