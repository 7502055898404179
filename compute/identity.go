package compute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/durable"
)

// identity is what ties a state directory to one host.
type identity struct {
	Name string `json:"name"`
	UUID string `json:"uuid"`
	// Port is the port last used for transfers. An agent that is configured with port 0 tries this one first,
	// so that senders find it again after a restart.
	Port string `json:"port"`
}

// listen loads the host's identity and opens its transfer port.
func (a *agent) listen(ctx context.Context, identityPath string) (net.Listener, error) {
	stored, err := durable.ReadJSON[identity](identityPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	a.identity = identity{Name: a.cfg.Compute.Host, UUID: cmp.Or(stored.UUID, uuid.NewString())}
	if stored.Name != "" && stored.Name != a.identity.Name {
		return nil, fmt.Errorf("compute.host is %q, but %s belongs to %q", a.identity.Name, identityPath, stored.Name)
	}
	host, port, _ := net.SplitHostPort(a.cfg.Transfer.Listen)
	advertised := cmp.Or(a.cfg.Transfer.Advertise, host)
	if advertised == "" || net.ParseIP(advertised).IsUnspecified() {
		return nil, fmt.Errorf(
			"transfer.listen is %q: set transfer.advertise to the address at which other hosts reach this one",
			a.cfg.Transfer.Listen,
		)
	}
	var listener net.Listener
	var config net.ListenConfig
	if port == "0" && stored.Port != "" {
		listener, _ = config.Listen(ctx, "tcp", net.JoinHostPort(host, stored.Port))
	}
	if listener == nil {
		listener, err = config.Listen(ctx, "tcp", a.cfg.Transfer.Listen)
		if err != nil {
			return nil, fmt.Errorf("transfer.listen: %w", err)
		}
	}
	_, a.identity.Port, _ = net.SplitHostPort(listener.Addr().String())
	a.address = advertised
	if _, _, err := net.SplitHostPort(advertised); err != nil {
		a.address = net.JoinHostPort(advertised, a.identity.Port)
	}
	if a.identity != stored {
		if err := durable.WriteJSON(identityPath, a.identity); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return listener, nil
}
