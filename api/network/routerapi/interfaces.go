package routerapi

import (
	"cmp"
	"net/http"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/routers"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

type interfaceView struct {
	RouterID  string   `json:"id"`
	ProjectID string   `json:"project_id"`
	TenantID  string   `json:"tenant_id"`
	NetworkID string   `json:"network_id"`
	PortID    string   `json:"port_id"`
	SubnetID  string   `json:"subnet_id"`
	SubnetIDs []string `json:"subnet_ids"`
}

// interfaceChange is given a port's id, a subnet's, or both.
type interfaceChange func(
	tx *gorm.DB, caller cloud.Caller, router *networkdb.Router, portID, subnetID string,
) (routers.Interface, error)

func (a *api) changeInterface(change interfaceChange) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		body, err := rest.Decode[struct {
			PortID   *string `json:"port_id"`
			SubnetID *string `json:"subnet_id"`
		}](r)
		portID, subnetID := rest.OrEmpty(body.PortID), rest.OrEmpty(body.SubnetID)
		if err != nil {
			return rest.Reply{}, err
		} else if portID+subnetID == "" {
			return rest.Reply{}, fault.New(fault.Invalid, "Either subnet_id or port_id must be specified.")
		}
		return a.routers.Change(a.API, r, func(tx *gorm.DB, router *networkdb.Router) (rest.Reply, error) {
			changed, err := change(tx, r.Caller, router, portID, subnetID)
			if err != nil {
				return rest.Reply{}, err
			}
			return rest.Reply{Status: http.StatusOK, Body: interfaceView{
				RouterID: router.ID, ProjectID: router.ProjectID, TenantID: router.ProjectID,
				NetworkID: changed.NetworkID, PortID: changed.PortID,
				SubnetID: cmp.Or(subnetID, changed.SubnetIDs[0]), SubnetIDs: changed.SubnetIDs,
			}}, nil
		})
	}
}

func addInterface(
	tx *gorm.DB, caller cloud.Caller, router *networkdb.Router, portID, subnetID string,
) (routers.Interface, error) {
	switch {
	case portID == "":
		return routers.AddSubnet(tx, caller, router, subnetID)
	case subnetID == "":
		return routers.AddPort(tx, caller, router, portID)
	}
	return routers.Interface{}, fault.New(fault.Invalid, "Cannot specify both subnet_id and port_id.")
}

func removeInterface(
	tx *gorm.DB, _ cloud.Caller, router *networkdb.Router, portID, subnetID string,
) (routers.Interface, error) {
	return routers.RemoveInterface(tx, router, portID, subnetID)
}
