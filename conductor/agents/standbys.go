package agents

import (
	"context"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// CheckStandbys asks the hosts' agents to fetch their part in the standbys now. A message that is lost costs only
// time, since the conductors ask again until the agents have reported.
func (c *Client) CheckStandbys(ctx context.Context, hosts ...string) {
	ctx, cancel := context.WithTimeout(ctx, c.resendAfter)
	defer cancel()
	for _, host := range hosts {
		if host != "" {
			_ = rpc.Cast(ctx, c.node, wire.AgentQueue(host), wire.CheckStandbys, wire.None{})
		}
	}
}
