package compute

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/aggregates"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

type aggregateView struct {
	ID        int64                       `json:"id"`
	Name      string                      `json:"name"`
	Zone      *string                     `json:"availability_zone"`
	CreatedAt string                      `json:"created_at"`
	UpdatedAt *string                     `json:"updated_at"`
	DeletedAt *string                     `json:"deleted_at"`
	Deleted   bool                        `json:"deleted"`
	UUID      optional[string]            `json:"uuid,omitzero"`
	Hosts     optional[[]string]          `json:"hosts,omitzero"`
	Metadata  optional[map[string]string] `json:"metadata,omitzero"`
}

type aggregateRequest struct {
	Aggregate struct {
		Name *string           `json:"name"`
		Zone optional[*string] `json:"availability_zone"`
	} `json:"aggregate"`
}

func (r *request) viewAggregate(a *aggregates.Aggregate) aggregateView {
	return aggregateView{
		ID: a.ID, Name: a.Name, Zone: nullable(a.Metadata[aggregates.ZoneKey]),
		CreatedAt: rest.Microseconds(a.CreatedAt), UpdatedAt: nullableTime(a.ChangedAt),
		UUID: when(r.version >= 41, a.UUID), Hosts: when(true, list(a.Hosts)), Metadata: when(true, object(a.Metadata)),
	}
}

func (r *request) aggregateReply(a aggregates.Aggregate, err error) (rest.Reply, error) {
	return rest.OK("aggregate", r.viewAggregate(&a)), err
}

func (a *api) listAggregates(r *request) (rest.Reply, error) {
	all, err := a.aggregates.List(r.Context())
	return rest.OK("aggregates", rest.Map(all, r.viewAggregate)), err
}

func (a *api) showAggregate(r *request) (rest.Reply, error) {
	return r.aggregateReply(a.aggregates.Get(r.Context(), r.Var("id")))
}

func (a *api) createAggregate(r *request) (rest.Reply, error) {
	body, err := rest.Decode[aggregateRequest](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	created, err := a.aggregates.Create(r.Context(), *cmp.Or(body.Aggregate.Name, new("")), body.Aggregate.Zone.value)
	view := r.viewAggregate(&created)
	view.Hosts.present, view.Metadata.present = false, false
	return rest.OK("aggregate", view), err
}

func (a *api) updateAggregate(r *request) (rest.Reply, error) {
	body, err := rest.Decode[aggregateRequest](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	metadata := map[string]*string{}
	if zone := body.Aggregate.Zone; zone.present {
		metadata[aggregates.ZoneKey] = zone.value
	} else if body.Aggregate.Name == nil {
		return rest.Reply{}, rest.Invalid("aggregate", "it must hold name or availability_zone")
	}
	return r.aggregateReply(a.aggregates.Update(r.Context(), r.Var("id"), body.Aggregate.Name, metadata))
}

func (a *api) deleteAggregate(r *request) (rest.Reply, error) {
	return rest.Empty(http.StatusOK), a.aggregates.Delete(r.Context(), r.Var("id"))
}

func (a *api) actOnAggregate(r *request) (rest.Reply, error) {
	name, encoded, err := decodeAction(r)
	if err != nil {
		return rest.Reply{}, err
	}
	change := a.aggregates.AddHost
	switch name {
	case "add_host":
	case "remove_host":
		change = a.aggregates.RemoveHost
	case "set_metadata":
		return a.setAggregateMetadata(r, encoded)
	default:
		return rest.Reply{}, noSuchAction(name, "add_host, remove_host and set_metadata")
	}
	args, err := rest.Parse[struct {
		Host string `json:"host"`
	}](name, encoded)
	if err := cmp.Or(err, required("host", args.Host)); err != nil {
		return rest.Reply{}, err
	}
	return r.aggregateReply(change(r.Context(), r.Var("id"), args.Host))
}

func (a *api) setAggregateMetadata(r *request, encoded json.RawMessage) (rest.Reply, error) {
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
	return r.aggregateReply(a.aggregates.Update(r.Context(), r.Var("id"), nil, args.Metadata))
}

// checkAggregateKeys passes over the keys that stay as they are, since tools send them all each time.
func (a *api) checkAggregateKeys(r *request, metadata map[string]*string) error {
	aggregate, err := a.aggregates.Get(r.Context(), r.Var("id"))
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
		return rpc.Call(r.Context(), a.node, wire.SchedulerQueue, wire.DescribeScheduler, wire.None{})
	})
}
