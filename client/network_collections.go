package client

import (
	"context"
	"net/http"
	"net/url"
	"slices"
)

// Collection is one kind of resource of the Networking API. When a T is sent, its zero fields take the API's defaults.
type Collection[T any] struct {
	client *Client
	// key is the API's word for one resource, and kind is that of a message.
	path, key, kind string
	// nameKeys are the attributes by which a user may name a resource, besides its id.
	nameKeys []string
	owned    func(T) NetworkResource
}

// NetworkResource holds what every resource of the Networking API has.
type NetworkResource struct {
	ID          string `json:"id,omitempty"`
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	ProjectID   string `json:"project_id,omitempty"`
}

// NetworkFilter narrows a list. Its zero value matches all that the user may see, in any project.
type NetworkFilter struct {
	ProjectID, NetworkID string
	// DeviceID is the server or the router of a port.
	DeviceID string
}

func (c Collection[T]) list(ctx context.Context, query url.Values) ([]T, error) {
	return getAll(ctx, c.client, networkService, c.path, c.key+"s", query, c.id)
}

func (c Collection[T]) id(item T) string { return c.owned(item).ID }

// List returns the resources that match a filter.
func (c Collection[T]) List(ctx context.Context, f NetworkFilter) ([]T, error) {
	return c.list(ctx, queryOf("project_id", f.ProjectID, "network_id", f.NetworkID, "device_id", f.DeviceID))
}

// Find finds a resource by its id or its name. An administrator's own project is searched first.
func (c Collection[T]) Find(ctx context.Context, nameOrID string) (found T, err error) {
	if isUUID(nameOrID) {
		found, err = get[T](ctx, c.client, networkService, c.path+pathOf(nameOrID), c.key, nil)
		if !hasStatus(err, http.StatusNotFound) {
			return found, err
		}
	}
	var matches []T
	for _, key := range c.nameKeys {
		if len(matches) > 0 || nameOrID == "" {
			break
		}
		// The API refuses a value that the attribute cannot have.
		matches, err = c.list(ctx, url.Values{key: {nameOrID}})
		if err != nil && !hasStatus(err, http.StatusBadRequest) {
			return found, err
		}
	}
	own := slices.DeleteFunc(slices.Clone(matches), func(item T) bool {
		return c.owned(item).ProjectID != c.client.CurrentProject().ID
	})
	if c.client.isAdmin() && len(own) > 0 {
		matches = own
	}
	return exactlyOne(c.kind, nameOrID, matches, c.id)
}

// Create makes a resource, and returns it as it was made.
func (c Collection[T]) Create(ctx context.Context, wanted T) (T, error) {
	reply, _, err := do[map[string]T](ctx, c.client,
		call{method: http.MethodPost, service: networkService, path: c.path, body: map[string]T{c.key: wanted}})
	return reply[c.key], err
}

// Delete removes a resource that is not in use.
func (c Collection[T]) Delete(ctx context.Context, id string) error {
	return c.client.exec(ctx, http.MethodDelete, networkService, c.path+pathOf(id), nil)
}
