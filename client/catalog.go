package client

import (
	"context"
	"net/http"
	"slices"
)

// Flavor is a server size. The flavor embedded in a Server has no ID.
type Flavor struct {
	ID      string `json:"id,omitempty"`
	Name    string `json:"name"`
	VCPUs   int64  `json:"vcpus"`
	RAMMiB  int64  `json:"ram"`
	DiskGiB int64  `json:"disk"`
}

// Flavors lists the flavors that the user may see.
func (c *Client) Flavors(ctx context.Context) ([]Flavor, error) {
	return getAll(ctx, c, computeService, "/flavors/detail", "flavors",
		queryOf("is_public", "None"), func(f Flavor) string { return f.ID })
}

// Flavor finds a flavor by its id or its name.
func (c *Client) Flavor(ctx context.Context, nameOrID string) (Flavor, error) {
	id := func(f Flavor) string { return f.ID }
	all, err := c.Flavors(ctx)
	if err != nil {
		return Flavor{}, err
	}
	at := slices.IndexFunc(all, func(f Flavor) bool { return f.ID == nameOrID })
	if at >= 0 {
		return all[at], nil
	}
	return exactlyOne("flavor", nameOrID, slices.DeleteFunc(all, func(f Flavor) bool { return f.Name != nameOrID }), id)
}

// CreateFlavor adds a public flavor.
func (c *Client) CreateFlavor(ctx context.Context, flavor Flavor) (Flavor, error) {
	reply, _, err := do[map[string]Flavor](ctx, c, call{
		method: http.MethodPost, service: computeService, path: "/flavors", body: map[string]Flavor{"flavor": flavor},
	})
	return reply["flavor"], err
}

// Keypair is a user's public key, under a name.
type Keypair struct {
	Name        string `json:"name"`
	PublicKey   string `json:"public_key"`
	Fingerprint string `json:"fingerprint,omitempty"`
}

// Keypairs lists the user's own keypairs.
func (c *Client) Keypairs(ctx context.Context) ([]Keypair, error) {
	found, err := getAll(ctx, c, computeService, "/os-keypairs", "keypairs",
		queryOf(), func(k map[string]Keypair) string { return k["keypair"].Name })
	keys := make([]Keypair, len(found))
	for i := range found {
		keys[i] = found[i]["keypair"]
	}
	return keys, err
}

// AddKeypair stores a public key in OpenSSH's format.
func (c *Client) AddKeypair(ctx context.Context, name, publicKey string) error {
	return c.exec(ctx, http.MethodPost, computeService, "/os-keypairs",
		map[string]Keypair{"keypair": {Name: name, PublicKey: publicKey}})
}
