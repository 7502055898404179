package hostapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/fault"
)

// agentBinary is the name by which OpenStack's tools know a host's agent.
const agentBinary = "nova-compute"

// hostKey is the ID of both a host's service and its hypervisor. It is a number below 2.53, and a UUID from
// then on.
type hostKey struct {
	text   string
	number bool
}

func keyOf(r *nova.Request, h *hostdb.Host) hostKey {
	if r.Version >= 53 {
		return hostKey{text: h.UUID}
	}
	return hostKey{strconv.FormatInt(h.ID, 10), true}
}

func (k hostKey) MarshalJSON() ([]byte, error) {
	if k.number {
		return []byte(k.text), nil
	}
	return json.Marshal(k.text)
}

// hostByKey finds the host that the path names. kind is "Service" or "Hypervisor", for the error message.
func (a *api) hostByKey(r *nova.Request, kind string) (*hosts.Host, error) {
	all, err := hosts.List(r.Context(), a.DB)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(all, func(h hosts.Host) bool { return keyOf(r, &h.Host).text == r.Var("id") })
	if at < 0 {
		return nil, fault.New(fault.NotFound, "%s with ID %s could not be found.", kind, r.Var("id"))
	}
	return &all[at], nil
}

// liveness is a host's state and status, which services and hypervisors show in the same way.
type liveness struct {
	State  string `json:"state"`
	Status string `json:"status"`
}

func livenessOf(h *hostdb.Host) liveness {
	l := liveness{"down", "enabled"}
	if h.Up() {
		l.State = "up"
	}
	if h.Disabled {
		l.Status = "disabled"
	}
	return l
}

type serviceView struct {
	ID     hostKey `json:"id"`
	Binary string  `json:"binary"`
	Host   string  `json:"host"`
	Zone   string  `json:"zone"`
	liveness
	UpdatedAt      string              `json:"updated_at"`
	DisabledReason *string             `json:"disabled_reason"`
	ForcedDown     nova.Optional[bool] `json:"forced_down,omitzero"`
}

func (a *api) viewService(r *nova.Request, h *hostdb.Host) serviceView {
	return serviceView{
		ID:             keyOf(r, h),
		Binary:         agentBinary,
		Host:           h.Name,
		Zone:           h.ZoneOr(a.DefaultZone),
		liveness:       livenessOf(h),
		UpdatedAt:      rest.Microseconds(h.ReportedAt),
		DisabledReason: nova.Nullable(h.DisabledReason),
		ForcedDown:     nova.When(r.Version >= 11, h.ForcedDown),
	}
}

func (a *api) listServices(r *nova.Request) (rest.Reply, error) {
	all, err := hosts.List(r.Context(), a.DB)
	all = slices.DeleteFunc(all, func(h hosts.Host) bool {
		return cmp.Or(r.Query.Get("host"), h.Name) != h.Name || cmp.Or(r.Query.Get("binary"), agentBinary) != agentBinary
	})
	return rest.OK("services", rest.Map(all, func(h *hosts.Host) serviceView { return a.viewService(r, &h.Host) })), err
}

func (a *api) updateService(r *nova.Request) (rest.Reply, error) {
	if r.Version < 53 {
		return a.updateServiceByName(r)
	}
	body, err := rest.Decode[struct {
		Status         string     `json:"status"`
		DisabledReason string     `json:"disabled_reason"`
		ForcedDown     *rest.Bool `json:"forced_down"`
	}](r.Request)
	change := hosts.Change{DisabledReason: body.DisabledReason, ForcedDown: (*bool)(body.ForcedDown)}
	switch {
	case uuid.Validate(r.Var("id")) != nil:
		err = rest.Invalid("id", "from microversion 2.53 on it must be the service's UUID")
	case err != nil:
	case body.DisabledReason != "" && body.Status != "disabled":
		err = rest.Invalid("disabled_reason", "it goes only with the status disabled")
	case body.Status == "enabled", body.Status == "disabled":
		change.Disabled = new(body.Status == "disabled")
	case body.Status != "", body.ForcedDown == nil:
		err = rest.Invalid("status", "it must be enabled or disabled, unless forced_down is given")
	}
	if err != nil {
		return rest.Reply{}, err
	}
	found, err := a.hostByKey(r, "Service")
	if err != nil {
		return rest.Reply{}, err
	}
	host, err := hosts.Set(r.Context(), a.DB, found.Name, change)
	return rest.OK("service", a.viewService(r, &host)), err
}

func (a *api) deleteService(r *nova.Request) (rest.Reply, error) {
	host, err := a.hostByKey(r, "Service")
	force, forceErr := r.QueryBool("force") // Nova has no such parameter.
	if err := cmp.Or(err, forceErr); err != nil {
		return rest.Reply{}, err
	}
	return rest.Empty(http.StatusNoContent), a.Fleet.RemoveHost(r.Context(), r.Caller, host.Name, force)
}

// serviceChange is the request and the reply of the routes below 2.53.
type serviceChange struct {
	Host           string     `json:"host"`
	Binary         string     `json:"binary"`
	Status         string     `json:"status,omitempty"`
	DisabledReason string     `json:"disabled_reason,omitempty"`
	ForcedDown     *rest.Bool `json:"forced_down,omitempty"`
}

func (a *api) updateServiceByName(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[serviceChange](r.Request)
	if err := cmp.Or(err, nova.Required("host", body.Host), nova.Required("binary", body.Binary)); err != nil {
		return rest.Reply{}, err
	}
	reply := serviceChange{Host: body.Host, Binary: body.Binary}
	verb := r.Var("id")
	switch {
	case body.Binary != agentBinary:
		err = fault.New(fault.NotFound, "Could not find binary %s on host %s.", body.Binary, body.Host)
	case verb == "enable", verb == "disable":
		reply.Status = verb + "d"
	case verb == "disable-log-reason":
		reply.Status, reply.DisabledReason = "disabled", body.DisabledReason
		err = nova.Required("disabled_reason", body.DisabledReason)
	case verb == "force-down" && r.Version >= 11:
		reply.ForcedDown = body.ForcedDown
		if body.ForcedDown == nil {
			err = rest.Invalid("forced_down", "it is required")
		}
	default:
		err = fault.New(fault.NotFound, "There is no action %s on services in microversion 2.%d.", verb, r.Version)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	change := hosts.Change{DisabledReason: reply.DisabledReason, ForcedDown: (*bool)(reply.ForcedDown)}
	if reply.Status != "" {
		change.Disabled = new(reply.Status == "disabled")
	}
	_, err = hosts.Set(r.Context(), a.DB, body.Host, change)
	return rest.OK("service", reply), err
}
