package volume

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/fault"
)

// A microversion is held as its minor number: 42 is 3.42.
const (
	maxVersion    = 42
	versionHeader = "OpenStack-API-Version"
)

var versionPattern = regexp.MustCompile(`^([1-9][0-9]*)\.(0|[1-9][0-9]*)$`)

// negotiated wraps a handler so that the request's microversion is negotiated first.
func negotiated(h rest.Handler) rest.Handler {
	return func(r *rest.Request) (_ rest.Reply, err error) {
		r.Writer.Header().Set("Vary", versionHeader)
		if r.Version, err = requestedVersion(r); err != nil {
			return rest.Reply{}, err
		}
		r.Writer.Header().Set(versionHeader, fmt.Sprintf("volume 3.%d", r.Version))
		return h(r)
	}
}

func requestedVersion(r *rest.Request) (int, error) {
	asked := "3.0"
	for entry := range strings.SplitSeq(strings.Join(r.Header.Values(versionHeader), ","), ",") {
		if words := strings.Fields(entry); len(words) > 1 && strings.EqualFold(words[0], "volume") {
			asked = strings.Join(words[1:], " ")
		}
	}
	match := versionPattern.FindStringSubmatch(asked)
	if strings.EqualFold(asked, "latest") {
		return maxVersion, nil
	} else if match == nil {
		return 0, fault.New(fault.Invalid,
			"API Version String %s is of invalid format. Must be of format MajorNum.MinorNum.", asked)
	}
	// With too many digits Atoi returns the largest int, which fails the range check below.
	minor, _ := strconv.Atoi(match[2])
	if match[1] != "3" || minor > maxVersion {
		return 0, fault.New(fault.NotAcceptable,
			"Version %s is not supported by the API. Minimum is 3.0 and maximum is 3.%d.", asked, maxVersion)
	}
	return minor, nil
}

// from makes a route exist from a version on.
func from(version int, h rest.Handler) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		if r.Version < version {
			return rest.Reply{}, fault.New(fault.NotFound, "This route needs microversion 3.%d or later.", version)
		}
		return h(r)
	}
}

func showVersion(r *rest.Request) (rest.Reply, error) {
	type mediaType struct {
		Base string `json:"base"`
		Type string `json:"type"`
	}
	type version struct {
		ID         string      `json:"id"`
		Status     string      `json:"status"`
		Version    string      `json:"version"`
		MinVersion string      `json:"min_version"`
		Updated    string      `json:"updated"`
		Links      []rest.Link `json:"links"`
		MediaTypes []mediaType `json:"media-types"`
	}
	return rest.OK("versions", []version{{
		ID: "v3.0", Status: "CURRENT", Version: fmt.Sprintf("3.%d", maxVersion), MinVersion: "3.0",
		Updated:    "2017-07-31T00:00:00Z",
		Links:      []rest.Link{{Rel: "self", Href: r.Origin + prefix + root + "/"}},
		MediaTypes: []mediaType{{"application/json", "application/vnd.openstack.volume+json;version=3"}},
	}}), nil
}

func listVersions(r *rest.Request) (rest.Reply, error) {
	reply, err := showVersion(r)
	return reply.WithStatus(http.StatusMultipleChoices), err
}

type extension struct {
	Alias       string      `json:"alias"`
	Name        string      `json:"name"`
	Description string      `json:"description"`
	Updated     string      `json:"updated"`
	Links       [0]struct{} `json:"links"`
}

// extensions lists only what Ferry supports, because clients decide from this list what to use.
var extensions = [][3]string{
	{"OS-SCH-HNT", "SchedulerHints", "A volume can be made on the host of a server."},
	{"os-admin-actions", "AdminActions", "Administrators reset, move and force."},
	{"os-availability-zone", "AvailabilityZones", "Volumes lie in zones."},
	{"os-extended-snapshot-attributes", "ExtendedSnapshotAttributes", "A snapshot shows its project and progress."},
	{"os-hosts", "Hosts", "Hosts show the volumes that they hold."},
	{"os-quota-class-sets", "QuotaClasses", "The default quotas can be changed."},
	{"os-quota-sets", "Quotas", "Projects have quotas."},
	{"os-services", "Services", "Hosts show whether they are up."},
	{"os-snapshot-actions", "SnapshotActions", "A snapshot's status can be reported."},
	{"os-types-extra-specs", "TypesExtraSpecs", "A volume type has extra specs."},
	{"os-types-manage", "TypesManage", "Volume types are created and deleted."},
	{"os-used-limits", "UsedLimits", "The limits show what is used."},
	{"os-vol-host-attr", "VolumeHostAttribute", "A volume shows its host to administrators."},
	{"os-vol-image-meta", "VolumeImageMetadata", "A volume keeps the properties of its image."},
	{"os-vol-tenant-attr", "VolumeTenantAttribute", "A volume shows its project."},
	{"os-volume-actions", "VolumeActions", "Volumes are attached, extended, retyped and uploaded."},
	{"os-volume-type-access", "VolumeTypeAccess", "A volume type may be private to some projects."},
}

func listExtensions(*rest.Request) (rest.Reply, error) {
	return rest.OK("extensions", rest.Map(extensions, func(e *[3]string) extension {
		return extension{Alias: e[0], Name: e[1], Description: e[2], Updated: "2017-07-31T00:00:00+00:00"}
	})), nil
}
