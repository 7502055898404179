package nova

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

// A microversion is held as its minor number: 93 is 2.93.
const (
	minVersion = 1
	maxVersion = 93

	legacyRoot = "v2"

	versionHeader       = "OpenStack-API-Version"
	legacyVersionHeader = "X-OpenStack-Nova-API-Version"
)

var versionPattern = regexp.MustCompile(`^([1-9][0-9]*)\.(0|[1-9][0-9]*)$`)

// Request is a request and its microversion.
type Request struct {
	*rest.Request
	Version int
}

// Negotiated wraps a handler so that the request's microversion is negotiated first.
func Negotiated(h Handler) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		r.Version = minVersion
		if r.Var("root") == legacyRoot {
			return h(&Request{r, minVersion})
		}
		header := r.Writer.Header()
		header.Set("Vary", versionHeader+", "+legacyVersionHeader)
		version, err := parseVersion(requestedVersion(r))
		if err != nil {
			return rest.Reply{}, err
		}
		header.Set(versionHeader, fmt.Sprintf("compute 2.%d", version))
		header.Set(legacyVersionHeader, fmt.Sprintf("2.%d", version))
		r.Version = version
		return h(&Request{r, version})
	}
}

// requestedVersion prefers the standard header, which may list other services too.
func requestedVersion(r *rest.Request) string {
	for entry := range strings.SplitSeq(strings.Join(r.Header.Values(versionHeader), ","), ",") {
		words := strings.Fields(entry)
		if len(words) > 1 && strings.EqualFold(words[0], "compute") {
			return strings.Join(words[1:], " ")
		}
	}
	return r.Header.Get(legacyVersionHeader)
}

func parseVersion(text string) (int, error) {
	switch strings.ToLower(text) {
	case "":
		return minVersion, nil
	case "latest":
		return maxVersion, nil
	}
	match := versionPattern.FindStringSubmatch(text)
	if match == nil {
		return 0, fault.New(fault.Invalid,
			"API Version String %s is of invalid format. Must be of format MajorNum.MinorNum.", text)
	}
	// With too many digits Atoi returns the largest int, which fails the range check below.
	minor, _ := strconv.Atoi(match[2])
	if match[1] != "2" || minor < minVersion || minor > maxVersion {
		return 0, fault.New(fault.NotAcceptable,
			"Version %s is not supported by the API. Minimum is 2.%d and maximum is 2.%d.", text, minVersion, maxVersion)
	}
	return minor, nil
}

// From makes a route exist from a version on.
func From(version int, h Handler) Handler {
	return func(r *Request) (rest.Reply, error) {
		if r.Version < version {
			return rest.Reply{}, fault.New(fault.NotFound, "This route needs microversion 2.%d or later.", version)
		}
		return h(r)
	}
}

// Before makes a route exist only below a version.
func Before(version int, h Handler) Handler {
	return func(r *Request) (rest.Reply, error) {
		if r.Version >= version {
			return rest.Reply{}, fault.New(fault.NotFound, "This route is gone from microversion 2.%d on.", version)
		}
		return h(r)
	}
}

// Listing wraps the handler of a list, so that rest.Request.Listing checks and queues the request first.
func Listing(list demand.List, h Handler) Handler {
	return func(r *Request) (rest.Reply, error) {
		if err := r.Listing(list); err != nil {
			return rest.Reply{}, err
		}
		return h(r)
	}
}

// Needs refuses a field that was given in a version that lacks it.
func (r *Request) Needs(version int, field string, given bool) error {
	if given && r.Version < version {
		return rest.Invalid(field, fmt.Sprintf("it needs microversion 2.%d or later", version))
	}
	return nil
}

// OnlyQuery refuses, from 2.75 on, a query with a key that is not among those given.
func (r *Request) OnlyQuery(keys ...string) error {
	if r.Version < 75 {
		return nil
	}
	return r.Request.OnlyQuery(keys...)
}

type versionView struct {
	ID         string      `json:"id"`
	Status     string      `json:"status"`
	Version    string      `json:"version"`
	MinVersion string      `json:"min_version"`
	Updated    string      `json:"updated"`
	Links      []rest.Link `json:"links"`
	MediaTypes []mediaType `json:"media-types,omitempty"`
}

type mediaType struct {
	Base string `json:"base"`
	Type string `json:"type"`
}

func currentVersion(r *rest.Request) versionView {
	return versionView{
		ID:         "v2.1",
		Status:     "CURRENT",
		Version:    fmt.Sprintf("2.%d", maxVersion),
		MinVersion: fmt.Sprintf("2.%d", minVersion),
		Updated:    "2013-07-23T11:33:21Z",
		Links:      []rest.Link{{Rel: "self", Href: r.Origin + Prefix + root + "/"}},
	}
}

func legacyVersion(r *rest.Request) versionView {
	return versionView{
		ID: "v2.0", Status: "SUPPORTED", Updated: "2011-01-21T11:33:21Z",
		Links: []rest.Link{{Rel: "self", Href: r.Origin + Prefix + "/" + legacyRoot + "/"}},
	}
}

// ListVersions serves the API's root.
func ListVersions(r *rest.Request) (rest.Reply, error) {
	return rest.OK("versions", []versionView{legacyVersion(r), currentVersion(r)}), nil
}

// ShowVersion serves the root of one version.
func ShowVersion(r *Request) (rest.Reply, error) {
	view := currentVersion(r.Request)
	if r.Var("root") == legacyRoot {
		view = legacyVersion(r.Request)
	}
	view.MediaTypes = []mediaType{
		{"application/json", "application/vnd.openstack.compute+json;version=" + r.Var("root")[1:]},
	}
	return rest.OK("version", view), nil
}
