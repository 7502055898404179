// Package client is Ferry's Go client. The CLI is built on it, and other programs may be too.
//
//	credentials, err := client.LoadCredentials("")
//	c, err := client.Login(ctx, credentials)
//	request, err := c.Resize(ctx, serverID, flavorID)
//	_, err = c.Wait(ctx, request, nil)
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

const (
	microversion   = "compute 2.84"
	requestTimeout = time.Minute
)

// The services in the catalogue.
const (
	computeService  = "compute"
	imageService    = "image"
	ferryService    = "ferry"
	identityService = "identity"
	networkService  = "network"
	volumeService   = "volumev3"
)

// Client is one user's connection to a cloud. It is safe for concurrent use, and logs in again when its token expires.
type Client struct {
	credentials Credentials
	http        *http.Client

	mu      sync.Mutex
	session session
}

// Error is an error response from the cloud.
type Error struct {
	// Status is the HTTP status.
	Status    int
	Message   string
	RequestID string
}

func (e *Error) Error() string { return fmt.Sprintf("%s (HTTP %d)", e.Message, e.Status) }

func hasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Status == status
}

// call is one request to a service.
type call struct {
	method, service, path string
	query                 url.Values
	// microversion is set for a call that needs a later one than the others.
	microversion string
	// body is sent as JSON, unless upload is set.
	body   any
	upload io.Reader
	// subject is sent as X-Subject-Token. It is the token that the identity service is to check or revoke.
	subject string
	// read, if set, streams a response body that may be too long to hold in memory.
	read func(io.Reader) error
}

// do makes a call and decodes the reply into a T. If the token is refused, it logs in again and retries once.
// An upload is not retried, because its content has been consumed.
func do[T any](ctx context.Context, c *Client, request call) (reply T, requestID string, err error) {
	if request.upload == nil && request.read == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, requestTimeout)
		defer cancel()
	}
	header, err := c.try(ctx, request, &reply)
	if hasStatus(err, http.StatusUnauthorized) && request.upload == nil && c.credentials.AuthURL != "" {
		err = c.login(ctx)
		if err == nil {
			header, err = c.try(ctx, request, &reply)
		}
	}
	return reply, header.Get("X-OpenStack-Request-Id"), err
}

// exec makes a call and discards the reply.
func (c *Client) exec(ctx context.Context, method, service, path string, body any) error {
	_, _, err := do[json.RawMessage](ctx, c, call{method: method, service: service, path: path, body: body})
	return err
}

// get fetches the value that a reply holds under key.
func get[T any](ctx context.Context, c *Client, service, path, key string, query url.Values) (value T, err error) {
	reply, _, err := do[map[string]json.RawMessage](ctx, c, call{
		method: http.MethodGet, service: service, path: path, query: query,
	})
	if err == nil {
		err = json.Unmarshal(reply[key], &value)
	}
	return value, err
}

// getAll fetches every page of a list.
func getAll[T any](
	ctx context.Context, c *Client, service, path, key string, query url.Values, marker func(T) string,
) ([]T, error) {
	const pageSize = 1000
	query.Set("limit", fmt.Sprint(pageSize))
	all := []T{}
	for {
		page, err := get[[]T](ctx, c, service, path, key, query)
		all = append(all, page...)
		if err != nil || len(page) < pageSize {
			return all, err
		}
		query.Set("marker", marker(page[len(page)-1]))
	}
}

func (c *Client) try(ctx context.Context, request call, reply any) (http.Header, error) {
	s := c.current()
	endpoint, listed := s.endpoints[request.service]
	if !listed && s.token != "" && s.project.ID == "" && s.user.ID != "" {
		return nil, errors.New(
			"the login named no project, and the user has no default one: set project_name, or OS_PROJECT_NAME",
		)
	} else if !listed {
		return nil, fmt.Errorf("the cloud lists no %s service for this project and region", request.service)
	}
	address := endpoint + request.path
	if len(request.query) > 0 {
		address += "?" + request.query.Encode()
	}
	return c.send(ctx, address, s.token, request, reply)
}

func (c *Client) send(ctx context.Context, address, token string, request call, reply any) (http.Header, error) {
	content, contentType := request.upload, "application/octet-stream"
	if request.body != nil {
		encoded, err := json.Marshal(request.body)
		if err != nil {
			return nil, err
		}
		content, contentType = bytes.NewReader(encoded), "application/json"
	}
	r, err := http.NewRequestWithContext(ctx, request.method, address, content)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Content-Type", contentType)
	r.Header.Set("OpenStack-API-Version", cmp.Or(request.microversion, microversion))
	r.Header.Set("X-Auth-Token", token)
	if request.subject != "" {
		r.Header.Set("X-Subject-Token", request.subject)
	}
	response, err := c.http.Do(r)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if request.read != nil && response.StatusCode == http.StatusOK {
		return response.Header, request.read(response.Body)
	}
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
	case response.StatusCode >= http.StatusMultipleChoices:
		err = responseError(response, body)
	case len(body) > 0:
		err = json.Unmarshal(body, reply)
	}
	return response.Header, err
}

// responseError turns an error response into an *Error. Nova and Keystone both put the message in an object
// under a single key, so one parser reads both.
func responseError(response *http.Response, body []byte) error {
	var faults map[string]struct {
		Message string `json:"message"`
	}
	_ = json.Unmarshal(body, &faults) // If the body is a proxy's error page, the status text is used.
	message := http.StatusText(response.StatusCode)
	for _, f := range faults {
		message = cmp.Or(f.Message, message)
	}
	return &Error{Status: response.StatusCode, Message: message, RequestID: response.Header.Get("X-OpenStack-Request-Id")}
}

// pathOf joins escaped segments, so that a name stays one segment.
func pathOf(segments ...string) string {
	var path strings.Builder
	for _, segment := range segments {
		path.WriteString("/" + url.PathEscape(segment))
	}
	return path.String()
}

// exactlyOne returns the single match for a name or an id. It fails if there is none, or more than one.
func exactlyOne[T any](kind, nameOrID string, matches []T, id func(T) string) (T, error) {
	var none T
	switch len(matches) {
	case 0:
		return none, &Error{
			Status: http.StatusNotFound, Message: fmt.Sprintf("No %s has the name or id %.200q.", kind, nameOrID),
		}
	case 1:
		return matches[0], nil
	}
	ids := make([]string, len(matches))
	for i, match := range matches {
		ids[i] = id(match)
	}
	return none, fmt.Errorf("%d %ss are named %q; use an id: %s", len(matches), kind, nameOrID, strings.Join(ids, ", "))
}
