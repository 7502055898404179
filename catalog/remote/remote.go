// Package remote calls an existing OpenStack service with a user's token. Not for import by other programs.
package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
)

const (
	answerTimeout = 15 * time.Second
	maxReplyBytes = 16 << 20
)

// Service is Keystone or Glance.
type Service struct {
	name string
	// URL ends in the API's version.
	URL    string
	client *http.Client
}

// New takes an endpoint with or without its version, such as "/v3". With no caFile it trusts the system's certificates.
func New(name, endpoint, version, caFile string) (*Service, error) {
	transport, err := certs.Transport(caFile)
	if err != nil {
		return nil, fmt.Errorf("read %s's cafile: %w", name, err)
	}
	transport.ResponseHeaderTimeout = answerTimeout
	// A redirect would carry the user's token to wherever it points.
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &Service{name, strings.TrimSuffix(strings.TrimRight(endpoint, "/"), version) + version, client}, nil
}

// Do sends a request that the caller has made whole.
func (s *Service) Do(request *http.Request) (*http.Response, error) { return s.client.Do(request) }

var kindOf = map[int]fault.Kind{
	http.StatusBadRequest: fault.Invalid, http.StatusUnauthorized: fault.Unauthenticated, http.StatusForbidden: fault.Forbidden, http.StatusNotFound: fault.NotFound,
}

// Open returns the body of a GET. A 400, 401, 403 or 404 is a fault of that kind; all else that fails is Unavailable.
func (s *Service) Open(ctx context.Context, path string, header http.Header) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header.Clone()
	request.Header.Set("X-OpenStack-Request-Id", requestid.From(ctx))
	response, err := s.client.Do(request)
	if err != nil {
		return nil, s.Unavailable(err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	_ = response.Body.Close()
	if kind, refused := kindOf[response.StatusCode]; refused {
		return nil, fault.New(kind, "%s answered %s.", s.name, response.Status)
	}
	return nil, s.Unavailable(fmt.Errorf("GET %s: %s", request.URL, response.Status))
}

// Unavailable tells owners only which service failed.
func (s *Service) Unavailable(cause error) error {
	return fault.Hide(fault.Unavailable, s.name+" is not answering properly", cause)
}

// As is the header of a request that is made for a token's holder.
func As(token string) http.Header { return http.Header{"X-Auth-Token": {token}} }

// Get is Open for a reply in JSON.
func Get[Reply any](ctx context.Context, s *Service, path string, header http.Header) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	body, err := s.Open(ctx, path, header)
	if err != nil {
		return reply, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(io.LimitReader(body, maxReplyBytes)).Decode(&reply); err != nil {
		return reply, s.Unavailable(err)
	}
	return reply, nil
}
