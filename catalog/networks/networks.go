// Package networks holds the flat networks that the settings define, and allocates their addresses. Not for
// import by other programs.
package networks

import (
	"slices"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

// Network is a flat network and its id.
type Network struct {
	ID string
	config.FlatNetwork
}

// Catalog lists the networks, the default first.
type Catalog []Network

// New returns the configured networks. Each id is derived from the network's name, so all roles agree on it.
func New(cfg config.Network) Catalog {
	catalog := make(Catalog, len(cfg.Flat))
	for i, flat := range cfg.Flat {
		catalog[i] = Network{uuid.NewSHA1(uuid.NameSpaceURL, []byte("urn:ferry:network:"+flat.Name)).String(), flat}
	}
	return catalog
}

// Get finds a network by its id.
func (c Catalog) Get(id string) (Network, error) {
	at := slices.IndexFunc(c, func(n Network) bool { return n.ID == id })
	if at < 0 {
		return Network{}, fault.New(fault.NotFound, "Network %s could not be found.", id)
	}
	return c[at], nil
}
