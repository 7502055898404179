package ovs

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
)

// readTimeout keeps a switch that hangs from delaying the host's report.
const readTimeout = 2 * time.Second

// Watcher finds the traits that a switch gives its host.
type Watcher struct {
	Switch
	// last stands in while the switch's database does not answer. Guests keep their traffic meanwhile, and would lose
	// it if their host seemed to have no chassis.
	last atomic.Pointer[Chassis]
}

// Offers reads the traits afresh. It runs no program on a host without Open vSwitch.
func (w *Watcher) Offers(ctx context.Context) []hosttrait.Trait {
	present := w.Present()
	if present {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		if chassis, err := w.ReadChassis(ctx); err == nil {
			w.last.Store(&chassis)
		}
	}
	c := w.last.Load()
	if c == nil || !c.Configured() || c.Name == "" {
		return nil
	}
	offers := []hosttrait.Trait{hosttrait.Chassis.Of(c.Name)}
	// A bridge that is not secure would let guests talk unfiltered whenever it has no flows.
	if present && c.Bridge == IntegrationBridge && c.Bridges[c.Bridge].Secure && w.ControllerRuns() {
		offers = append(offers, hosttrait.OfferOVN)
	}
	if c.Gateway {
		offers = append(offers, hosttrait.OfferGateway)
	}
	for network, bridge := range c.Mappings {
		if _, exists := c.Bridges[bridge]; exists {
			offers = append(offers, hosttrait.Provider.Of(network))
		}
	}
	return offers
}
