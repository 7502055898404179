// Package apitest talks to a cloud as a script would: plain HTTP and JSON, with nothing of Ferry's
// own client in between. Not for import by other programs.
package apitest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// polling keeps its connections open, and sends only GETs. The API may be restarted between two requests, and no
// other request is sent again when its connection turns out to be dead.
var polling = &http.Client{Transport: &http.Transport{IdleConnTimeout: time.Second}}

// User is a client with a token for one cloud. Its methods fail the test that it was made for.
type User struct {
	T                    testing.TB
	URL, Token           string
	ID, ProjectID        string
	Microversion, Header string
}

// Login gets a token for the project of the same name as the user.
func Login(t testing.TB, url, name, password string) User {
	t.Helper()
	return login(t, url, name, password, JSONf(`{"name": %s, "domain": {"name": "Default"}}`, name))
}

func login(t testing.TB, url, name, password, project string) User {
	t.Helper()
	u := User{T: t, URL: url, Microversion: "2.84"}
	reply := u.Post("/identity/v3/auth/tokens", JSONf(`{"auth": {"identity": {"methods": ["password"],
		"password": {"user": {"name": %s, "domain": {"id": "default"}, "password": %s}}},
		"scope": {"project": `, name, password)+project+"}}}").Want(http.StatusCreated)
	u.Token = reply.Header.Get("X-Subject-Token")
	u.ID, u.ProjectID = reply.Text("token/user/id"), reply.Text("token/project/id")
	return u
}

// JSONf is Sprintf with each argument encoded as JSON.
func JSONf(format string, args ...any) string {
	encoded := make([]any, len(args))
	for i, arg := range args {
		encoded[i], _ = json.Marshal(arg)
	}
	return fmt.Sprintf(format, encoded...)
}

// At returns the same user at another microversion.
func (u User) At(microversion string) User {
	u.Microversion = microversion
	return u
}

// With returns the same user with one extra request header, given as "Name: value".
func (u User) With(header string) User {
	u.Header = header
	return u
}

// Get sends a GET.
func (u User) Get(path string) Reply { return u.Do(http.MethodGet, path, "") }

// Post sends a POST.
func (u User) Post(path, body string) Reply { return u.Do(http.MethodPost, path, body) }

// Do sends a request. A path with no leading slash lies under the Compute API.
func (u User) Do(method, path, body string) Reply {
	u.T.Helper()
	response := u.Open(method, path, body)
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	require.NoError(u.T, err)
	return Reply{
		t:       u.T,
		request: method + " " + path,
		Status:  response.StatusCode,
		Header:  response.Header,
		Body:    bytes.TrimSpace(data),
	}
}

// Status sends a request and returns its status without reading the body, which may be an endless stream.
func (u User) Status(method, path, body string) int {
	response := u.Open(method, path, body)
	require.NoError(u.T, response.Body.Close())
	return response.StatusCode
}

// Open sends a request and leaves the body for the caller to read and close.
func (u User) Open(method, path, body string) *http.Response {
	u.T.Helper()
	if !strings.HasPrefix(path, "/") {
		path = "/compute/v2.1/" + path
	}
	request, err := http.NewRequest(method, u.URL+path, strings.NewReader(body))
	require.NoError(u.T, err)
	client := polling
	if method != http.MethodGet {
		client, request.Close = http.DefaultClient, true
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Auth-Token", u.Token)
	if u.Microversion != "" {
		request.Header.Set("OpenStack-API-Version", "compute "+u.Microversion)
	}
	if name, value, given := strings.Cut(u.Header, ": "); given {
		request.Header.Set(name, value)
	}
	response, err := client.Do(request)
	require.NoError(u.T, err)
	return response
}

// Reply is a response, or a part of its body. Paths into it look like "servers/0/name".
type Reply struct {
	t       testing.TB
	request string
	Status  int
	Header  http.Header
	Body    json.RawMessage
}

// Want fails the test unless the reply has the status.
func (r Reply) Want(status int) Reply {
	r.t.Helper()
	require.Equal(r.t, status, r.Status, "%s: %s", r.request, r.Body)
	return r
}

// Refused fails the test unless the reply is an error with this status and a message that contains cause.
func (r Reply) Refused(status int, cause string) Reply {
	r.t.Helper()
	require.Contains(r.t, r.Want(status).Message(), cause, r.request)
	return r
}

// Message returns the message of an error reply.
func (r Reply) Message() string {
	var faults map[string]struct{ Message string }
	require.NoError(r.t, json.Unmarshal(r.Body, &faults), "%s: %s", r.request, r.Body)
	for _, f := range faults {
		return f.Message
	}
	return ""
}

// RequestID is the id that the cloud gave the request.
func (r Reply) RequestID() string { return r.Header.Get("X-OpenStack-Request-Id") }

// Part is the value at path. Its Body is nil if there is none.
func (r Reply) Part(path string) Reply {
	for key := range strings.FieldsFuncSeq(path, func(c rune) bool { return c == '/' }) {
		var object map[string]json.RawMessage
		var array []json.RawMessage
		i, err := strconv.Atoi(key)
		if err == nil && json.Unmarshal(r.Body, &array) == nil && i < len(array) {
			r.Body = array[i]
		} else {
			_ = json.Unmarshal(r.Body, &object)
			r.Body = object[key]
		}
	}
	return r
}

// Has reports whether there is a value at path, even null.
func (r Reply) Has(path string) bool { return r.Part(path).Body != nil }

// Text returns the string at path, or the JSON of any other value. It fails the test if there is no value.
func (r Reply) Text(path string) string {
	r.t.Helper()
	value := r.Part(path).Body
	require.NotNil(r.t, value, "%s: no %s in %s", r.request, path, r.Body)
	text := string(value)
	_ = json.Unmarshal(value, &text)
	return text
}

// Optional is Text for a value that may be missing, and is then "".
func (r Reply) Optional(path string) string {
	if !r.Has(path) {
		return ""
	}
	return r.Text(path)
}

// Each returns the Text of field for every item of the list at path, or "" where an item lacks the field.
func (r Reply) Each(path, field string) []string {
	r.t.Helper()
	var items []json.RawMessage
	require.NoError(r.t, json.Unmarshal([]byte(r.Text(path)), &items))
	texts := make([]string, len(items))
	for i := range items {
		texts[i] = r.Optional(fmt.Sprintf("%s/%d/%s", path, i, field))
	}
	return texts
}
