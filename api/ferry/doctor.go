package ferry

import (
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) runDoctor(r *rest.Request) (rest.Reply, error) {
	options, err := rest.Decode[client.DoctorOptions](r)
	if err != nil {
		return rest.Reply{}, err
	}
	result, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.RunDoctor, wire.DoctorRequest{
		Caller: r.Caller, Repair: options.Repair, Discard: options.Discard,
	})
	return rest.OK("diagnosis", client.Diagnosis{
		Agrees:   !slices.ContainsFunc(result.Findings, func(f wire.Finding) bool { return f.Problem }),
		Hosts:    result.Hosts,
		Servers:  result.Servers,
		Findings: rest.Map(result.Findings, func(f *wire.Finding) client.Finding { return client.Finding(*f) }),
	}), err
}
