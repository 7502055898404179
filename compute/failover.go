package compute

import (
	"context"
	"time"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/virt/transfer"
)

// probeAttempts is how often a witness tries a silent host within the time that it is given.
const probeAttempts = 8

func (a *agent) addFailoverHandlers() { rpc.Handle(a.node, wire.ProbeHost, probeHost) }

// probeHost is this host's testimony about a neighbour that the conductors no longer hear.
func probeHost(ctx context.Context, probe wire.HostProbe) (bool, error) {
	within := min(max(probe.Within, 10*time.Millisecond), wire.MaxProbeTime)
	trying, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	// A probe that this agent's own stop has cut short proves nothing, so it fails.
	return transfer.Probe(trying, probe.Peer, within/probeAttempts), ctx.Err()
}
