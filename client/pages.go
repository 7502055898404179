package client

import (
	"context"
	"net/url"
	"strconv"
	"time"
)

// The API filters and pages the lists in this file. They are for programs that show a part of a large cloud.

// Page selects at most Limit items of a list. If Marker is set, the page starts after that item.
type Page struct {
	Marker string
	Limit  int
}

func (p Page) query(pairs ...string) url.Values {
	return queryOf(append(pairs, "marker", p.Marker, "limit", strconv.Itoa(p.Limit))...)
}

// ServerSummary is a server in a list.
type ServerSummary struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Status    string    `json:"status"`
	Task      string    `json:"task,omitempty"`
	Host      string    `json:"host,omitempty"`
	Flavor    string    `json:"flavor"`
	CreatedAt time.Time `json:"created_at"`
}

// ServerSearch narrows a list of servers. Its zero value matches all that the user may see.
type ServerSearch struct {
	// Text is a part of the name, in any letter case, or the whole id. Host is for administrators.
	Text, Status, Host string
}

// SearchServers lists servers, newest first. An administrator gets every project's.
func (c *Client) SearchServers(ctx context.Context, search ServerSearch, page Page) ([]ServerSummary, error) {
	return get[[]ServerSummary](ctx, c, ferryService, "/servers", "servers",
		page.query("search", search.Text, "status", search.Status, "host", search.Host))
}

// History lists a server's operations, newest first and without their steps. Markers are request ids.
func (c *Client) History(ctx context.Context, serverID string, page Page) ([]Operation, error) {
	return get[[]Operation](ctx, c, ferryService, pathOf("servers", serverID, "operations"), "operations", page.query())
}

// MovesPage is one page of Moves.
func (c *Client) MovesPage(ctx context.Context, filter MoveFilter, page Page) ([]Move, error) {
	return get[[]Move](ctx, c, ferryService, "/moves", "moves",
		page.query("server", filter.ServerID, "status", filter.Status, "host", filter.Host))
}

// HostOperationsPage is one page of HostOperations.
func (c *Client) HostOperationsPage(ctx context.Context, page Page) ([]HostOperation, error) {
	return get[[]HostOperation](ctx, c, ferryService, "/host-operations", "host_operations", page.query())
}

// Zone counts the hosts of an availability zone.
type Zone struct {
	Name     string `json:"name"`
	Hosts    int    `json:"hosts"`
	Down     int    `json:"down"`
	Disabled int    `json:"disabled"`
}

// Zones lists the availability zones that have hosts. It is for administrators.
func (c *Client) Zones(ctx context.Context) ([]Zone, error) {
	return get[[]Zone](ctx, c, ferryService, "/capacity/zones", "zones", nil)
}

// HostCapacity is a host, and how much may be claimed of it with overcommit.
type HostCapacity struct {
	Host
	VCPULimit    int64 `json:"vcpu_limit"`
	RAMLimitMiB  int64 `json:"ram_limit_mib"`
	DiskLimitGiB int64 `json:"disk_limit_gib"`
}

// HostSearch narrows a list of hosts.
type HostSearch struct {
	// Name is a whole name, and Text a part of one. State is down or disabled.
	Name, Text, Zone, State string
}

// SearchHosts lists hosts by name, which is also the marker. It is for administrators.
func (c *Client) SearchHosts(ctx context.Context, search HostSearch, page Page) ([]HostCapacity, error) {
	query := page.query("name", search.Name, "search", search.Text, "zone", search.Zone, "state", search.State)
	return get[[]HostCapacity](ctx, c, ferryService, "/capacity/hosts", "hosts", query)
}

// MinionsNamed returns the minions that have the given names, without their zones and aggregates. Unknown
// names are skipped.
func (c *Client) MinionsNamed(ctx context.Context, names ...string) ([]Minion, error) {
	if len(names) == 0 {
		return nil, nil
	}
	return get[[]Minion](ctx, c, ferryService, "/fleet/minions", "minions", url.Values{"name": names})
}

// MinionKeysIn lists the keys in one state.
func (c *Client) MinionKeysIn(ctx context.Context, state string) ([]MinionKey, error) {
	return get[[]MinionKey](ctx, c, ferryService, "/fleet/keys", "keys", queryOf("state", state))
}
