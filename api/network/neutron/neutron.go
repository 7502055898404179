// Package neutron is what the resources of Neutron's API share: their routes, lists, standard attributes and errors.
// Not for import by other programs.
package neutron

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// Prefix and Root together start the path of every resource.
const (
	Prefix = "/network"
	Root   = "/v2.0"
)

// API is what the handlers work with.
type API struct {
	*networks.Store
	Authority identity.Authority
}

// NewStore returns a store that wakes the reconciler through node.
func NewStore(database *db.DB, node *rpc.Node, settings config.Network) *networks.Store {
	return &networks.Store{DB: database, Settings: settings, Wake: func(ctx context.Context) {
		go func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			// If this message is lost, the reconciler finds the changes at its next sweep.
			_ = rpc.Cast(ctx, node, wire.NetworkQueue, wire.NetworksChanged, wire.None{})
		}()
	}}
}

// Read starts a query for a request.
func (a *API) Read(r *rest.Request) *gorm.DB { return a.DB.Read(r.Context()) }

// CheckProject allows the caller's own project, and to an administrator any that exists.
func (a *API) CheckProject(r *rest.Request, id string) error {
	if id == r.Caller.ProjectID {
		return nil
	} else if err := r.Require(rest.Admin); err != nil {
		return err
	}
	return a.Authority.CheckProject(r.Context(), r.Token(), id)
}

// ErrorBody renders an error. Its type is that of a networkdb.Refusal, or else follows from the status.
func ErrorBody(status int, message string, err error) any {
	type body struct {
		Type    string `json:"type"`
		Message string `json:"message"`
		Detail  string `json:"detail"`
	}
	name := "HTTP" + strings.ReplaceAll(http.StatusText(status), " ", "")
	if refusal, named := errors.AsType[*networkdb.Refusal](err); named {
		name = refusal.Type
	}
	return map[string]body{"NeutronError": {Type: name, Message: message}}
}

// OnlyAdmin refuses an attribute that is given by anybody but an administrator.
func OnlyAdmin(r *rest.Request, attribute string, given bool) error {
	if given && !r.Caller.Admin() {
		return networkdb.Refuse(fault.Forbidden, "PolicyNotAuthorized",
			"Policy doesn't allow this request: only an administrator may set %s.", attribute)
	}
	return nil
}
