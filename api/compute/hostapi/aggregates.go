package hostapi

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/aggregates"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

type aggregateView struct {
	ID        int64                            `json:"id"`
	Name      string                           `json:"name"`
	Zone      *string                          `json:"availability_zone"`
	CreatedAt string                           `json:"created_at"`
	UpdatedAt *string                          `json:"updated_at"`
	DeletedAt *string                          `json:"deleted_at"`
	Deleted   bool                             `json:"deleted"`
	UUID      nova.Optional[string]            `json:"uuid,omitzero"`
	Hosts     nova.Optional[[]string]          `json:"hosts,omitzero"`
	Metadata  nova.Optional[map[string]string] `json:"metadata,omitzero"`
}

type aggregateRequest struct {
	Aggregate struct {
		Name *string                `json:"name"`
		Zone nova.Optional[*string] `json:"availability_zone"`
	} `json:"aggregate"`
}

func viewAggregate(r *nova.Request, a *aggregates.Aggregate) aggregateView {
	return aggregateView{
		ID:        a.ID,
		Name:      a.Name,
		Zone:      nova.Nullable(a.Metadata[aggregates.ZoneKey]),
		CreatedAt: rest.Microseconds(a.CreatedAt),
		UpdatedAt: nova.NullableTime(a.ChangedAt),
		UUID:      nova.When(r.Version >= 41, a.UUID),
		Hosts:     nova.When(true, nova.List(a.Hosts)),
		Metadata:  nova.When(true, nova.Object(a.Metadata)),
	}
}

func aggregateReply(r *nova.Request, a aggregates.Aggregate, err error) (rest.Reply, error) {
	return rest.OK("aggregate", viewAggregate(r, &a)), err
}

func (a *api) listAggregates(r *nova.Request) (rest.Reply, error) {
	all, err := a.Aggregates.List(r.Context())
	return rest.OK("aggregates",
		rest.Map(all, func(item *aggregates.Aggregate) aggregateView { return viewAggregate(r, item) })), err
}

func (a *api) showAggregate(r *nova.Request) (rest.Reply, error) {
	aggregate, err := a.Aggregates.Get(r.Context(), r.Var("id"))
	return aggregateReply(r, aggregate, err)
}

func (a *api) createAggregate(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[aggregateRequest](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	created, err := a.Aggregates.Create(r.Context(), *cmp.Or(body.Aggregate.Name, new("")), body.Aggregate.Zone.Value)
	view := viewAggregate(r, &created)
	view.Hosts.Present, view.Metadata.Present = false, false
	return rest.OK("aggregate", view), err
}

func (a *api) updateAggregate(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[aggregateRequest](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	metadata := map[string]*string{}
	if zone := body.Aggregate.Zone; zone.Present {
		metadata[aggregates.ZoneKey] = zone.Value
	} else if body.Aggregate.Name == nil {
		return rest.Reply{}, rest.Invalid("aggregate", "it must hold name or availability_zone")
	}
	aggregate, err := a.Aggregates.Update(r.Context(), r.Var("id"), body.Aggregate.Name, metadata)
	return aggregateReply(r, aggregate, err)
}

func (a *api) deleteAggregate(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusOK), a.Aggregates.Delete(r.Context(), r.Var("id"))
}

func (a *api) actOnAggregate(r *nova.Request) (rest.Reply, error) {
	name, encoded, err := nova.DecodeAction(r)
	if err != nil {
		return rest.Reply{}, err
	}
	change := a.Aggregates.AddHost
	switch name {
	case "add_host":
	case "remove_host":
		change = a.Aggregates.RemoveHost
	case "set_metadata":
		return a.setAggregateMetadata(r, encoded)
	default:
		return rest.Reply{}, nova.NoSuchAction(name, "add_host, remove_host and set_metadata")
	}
	args, err := rest.Parse[struct {
		Host string `json:"host"`
	}](name, encoded)
	if err := cmp.Or(err, nova.Required("host", args.Host)); err != nil {
		return rest.Reply{}, err
	}
	aggregate, err := change(r.Context(), r.Var("id"), args.Host)
	return aggregateReply(r, aggregate, err)
}

func (a *api) setAggregateMetadata(r *nova.Request, encoded json.RawMessage) (rest.Reply, error) {
	args, err := rest.Parse[struct {
		Metadata map[string]*string `json:"metadata"`
	}]("set_metadata", encoded)
	if err != nil {
		return rest.Reply{}, err
	}
	if args.Metadata == nil {
		return rest.Reply{}, rest.Invalid("metadata", "it is required")
	}
	if err := a.checkAggregateKeys(r, args.Metadata); err != nil {
		return rest.Reply{}, err
	}
	aggregate, err := a.Aggregates.Update(r.Context(), r.Var("id"), nil, args.Metadata)
	return aggregateReply(r, aggregate, err)
}

// checkAggregateKeys checks only the keys whose values change, because tools resend every key each time.
func (a *api) checkAggregateKeys(r *nova.Request, metadata map[string]*string) error {
	aggregate, err := a.Aggregates.Get(r.Context(), r.Var("id"))
	if err != nil {
		return err
	}
	changed := map[string]string{}
	for key, value := range metadata {
		if value != nil && *value != aggregate.Metadata[key] {
			changed[key] = *value
		}
	}
	return demand.Check(demand.AggregateKey, changed, func() (demand.Scheduler, error) {
		return rpc.Call(r.Context(), a.Node, wire.SchedulerQueue, wire.DescribeScheduler, wire.None{})
	})
}
