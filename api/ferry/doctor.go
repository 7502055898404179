package ferry

import (
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) runDoctor(r *rest.Request) (rest.Reply, error) {
	asked, err := rest.Decode[client.DoctorOptions](r)
	if err != nil {
		return rest.Reply{}, err
	}
	found, err := rpc.Call(r.Context(), a.node, wire.ConductorQueue, wire.RunDoctor, wire.DoctorRequest{
		Caller: r.Caller, Repair: asked.Repair, Discard: asked.Discard,
	})
	return rest.OK("diagnosis", client.Diagnosis{
		Agrees:   !slices.ContainsFunc(found.Findings, func(f wire.Finding) bool { return f.Problem }),
		Hosts:    found.Hosts,
		Servers:  found.Servers,
		Findings: rest.Map(found.Findings, func(f *wire.Finding) client.Finding { return client.Finding(*f) }),
	}), err
}
