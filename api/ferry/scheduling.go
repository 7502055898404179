package ferry

import "github.com/ferry/ferry/api/rest"

func (a *api) schedulingRoutes() []rest.Route { return nil }
