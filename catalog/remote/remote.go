// Package remote calls an existing OpenStack service with a user's token. Not for import by other programs.
package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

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

// New returns a service. The endpoint may or may not end in its version, such as "/v3". If caFile is "", the
// system's certificates are trusted.
func New(name, endpoint, version, caFile string) (*Service, error) {
	transport, err := certs.Transport(caFile)
	if err != nil {
		return nil, fmt.Errorf("read %s's cafile: %w", name, err)
	}
	transport.ResponseHeaderTimeout = answerTimeout
	// A redirect would carry the user's token to wherever it points.
	client := &http.Client{
		Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &Service{name, strings.TrimSuffix(strings.TrimRight(endpoint, "/"), version) + version, client}, nil
}

// Do sends a request as it is, without adding a token.
func (s *Service) Do(request *http.Request) (*http.Response, error) { return s.client.Do(request) }

var kindOf = map[int]fault.Kind{
	http.StatusBadRequest:   fault.Invalid,
	http.StatusUnauthorized: fault.Unauthenticated,
	http.StatusForbidden:    fault.Forbidden,
	http.StatusNotFound:     fault.NotFound,
}

// Client returns a gophercloud client that calls the service with a user's token.
func (s *Service) Client(ctx context.Context, token string) *gophercloud.ServiceClient {
	return &gophercloud.ServiceClient{
		ProviderClient: &gophercloud.ProviderClient{TokenID: token, HTTPClient: *s.client},
		Endpoint:       s.URL + "/",
		MoreHeaders:    map[string]string{"X-OpenStack-Request-Id": requestid.From(ctx)},
	}
}

// Call makes one request through gophercloud, and limits its time and the size of its reply. It is not for
// downloads.
func Call[Reply any](
	ctx context.Context, s *Service, token string,
	request func(context.Context, *gophercloud.ServiceClient) (Reply, error),
) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	client := s.Client(ctx, token)
	client.HTTPClient.Transport = limited{s.client.Transport}
	reply, err := request(ctx, client)
	return reply, s.Fault(err)
}

// limited fails the read of a reply that is larger than maxReplyBytes.
type limited struct{ http.RoundTripper }

func (l limited) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxReplyBytes)
	}
	return response, err
}

// Fault turns a 400, 401, 403 or 404 into a fault of that kind. Any other error becomes Unavailable.
func (s *Service) Fault(err error) error {
	answer, answered := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	status := fmt.Sprint(answer.Actual, " ", http.StatusText(answer.Actual))
	kind, refused := kindOf[answer.Actual]
	switch {
	case err == nil:
		return nil
	case refused:
		return fault.New(kind, "%s answered %s.", s.name, status)
	case answered: // gophercloud's own message would repeat the whole body.
		err = fmt.Errorf("%s %s: %s", answer.Method, answer.URL, status)
	}
	return s.Unavailable(err)
}

// Unavailable wraps an error so that a server's owner learns only which service failed, and not the cause.
func (s *Service) Unavailable(cause error) error {
	return fault.Hide(fault.Unavailable, s.name+" is not answering properly", cause)
}
