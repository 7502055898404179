// Package catalogapi serves the Compute API's flavors and images. Not for import by other programs.
package catalogapi

import (
	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/demand"
)

type api struct{ *nova.Base }

// AddRoutes adds the routes of flavors and images.
func AddRoutes(base *nova.Base, add nova.AddRouteFunc) {
	a := &api{base}
	a.addFlavors(add)
	a.addImages(add)
}

func (a *api) addFlavors(add nova.AddRouteFunc) {
	add(rest.Get, "/flavors", rest.Reader, nova.Listing(demand.Flavors, a.listFlavors))
	add(rest.Get, "/flavors/detail", rest.Reader, nova.Listing(demand.Flavors, a.listFlavorDetails))
	add(rest.Post, "/flavors", rest.Admin, a.createFlavor)
	add(rest.Get, "/flavors/{id}", rest.Reader, a.showFlavor)
	add(rest.Put, "/flavors/{id}", rest.Admin, nova.From(55, a.updateFlavor))
	add(rest.Delete, "/flavors/{id}", rest.Admin, a.deleteFlavor)
	add(rest.Post, "/flavors/{id}/action", rest.Admin, a.changeFlavorAccess)
	add(rest.Get, "/flavors/{id}/os-flavor-access", rest.Admin, a.listFlavorAccess)
	add(rest.Get, "/flavors/{id}/os-extra_specs", rest.Reader, a.listExtraSpecs)
	add(rest.Post, "/flavors/{id}/os-extra_specs", rest.Admin, a.setExtraSpecs)
	add(rest.Get, "/flavors/{id}/os-extra_specs/{key}", rest.Reader, a.showExtraSpec)
	add(rest.Put, "/flavors/{id}/os-extra_specs/{key}", rest.Admin, a.setExtraSpec)
	add(rest.Delete, "/flavors/{id}/os-extra_specs/{key}", rest.Admin, a.deleteExtraSpec)
}
