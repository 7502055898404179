package wire

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

// Validator is a request that holds text from a user. It is validated before it is sent, so that a malformed
// request never reaches the broker.
type Validator interface{ Validate() error }

// These limits are Nova's.
const (
	maxTags      = 50
	maxTagLength = 60
)

// maxMetadataItems is above any sensible quota, and keeps a message small.
const maxMetadataItems = 1024

func checkShort(field, text string) error { return cloud.CheckText(field, text, cloud.MaxNameLength) }

func checkShortIfSet(field string, text *string) error {
	return checkShort(field, *cmp.Or(text, new("")))
}

func checkMetadata(pairs map[string]string) error {
	if len(pairs) > maxMetadataItems {
		return fault.New(fault.Forbidden, "Quota exceeded for metadata_items: one request may set at most %d.",
			maxMetadataItems)
	}
	return cmp.Or(cloud.CheckPairs("metadata", pairs), demand.CheckMetadata(pairs))
}

// TagSet checks a server's tags, sorts them and removes duplicates.
func TagSet(tags []string) ([]string, error) {
	tags = slices.Compact(slices.Sorted(slices.Values(tags)))
	if len(tags) > maxTags {
		return nil, fault.New(fault.Invalid, "A server may have at most %d tags.", maxTags)
	}
	for _, tag := range tags {
		if err := cloud.CheckText("a tag", tag, maxTagLength); err != nil {
			return nil, err
		}
		if tag == "" || strings.ContainsAny(tag, "/,") {
			return nil, fault.New(fault.Invalid, "The tag %q is empty, or holds a slash or a comma.", tag)
		}
	}
	return tags, nil
}

// Validate implements Validator.
func (s NewServer) Validate() error {
	_, err := TagSet(s.Tags)
	for _, port := range s.Ports {
		err = cmp.Or(err, checkPort(port))
	}
	for _, group := range s.SecurityGroups {
		err = cmp.Or(err, checkShort("a security group's name", group))
	}
	return cmp.Or(cloud.CheckName("name", s.Name),
		checkShortIfSet("description", s.Description), checkShort("flavorRef", s.FlavorID),
		checkShort("key_name", s.KeyName), checkShort("adminPass", s.AdminPass), checkMetadata(s.Metadata), err)
}

// Validate implements Validator.
func (r ServerRequest) Validate() error {
	if len(r.ServerID) > cloud.MaxNameLength {
		return fault.New(fault.NotFound, "Instance %.40s… could not be found.", r.ServerID)
	}
	return nil
}

// Validate implements Validator.
func (r MoveRequest) Validate() error {
	return cmp.Or(r.ServerRequest.Validate(), checkShort("flavorRef", r.FlavorID), checkShort("host", r.Host))
}

// Validate implements Validator.
func (r EvacuationRequest) Validate() error {
	return cmp.Or(r.ServerRequest.Validate(), checkShort("host", r.Host), checkShort("adminPass", r.AdminPass))
}

// Validate implements Validator.
func (r CancelRequest) Validate() error { return checkShort("the move's id", r.MoveID) }

// Validate implements Validator.
func (u ServerUpdate) Validate() error {
	return cmp.Or(u.ServerRequest.Validate(), cloud.CheckName("name", *cmp.Or(u.Name, new("unchanged"))),
		checkShortIfSet("description", u.Description), cloud.CheckHostname(u.Hostname))
}

// Validate implements Validator.
func (e MetadataEdit) Validate() error {
	return cmp.Or(e.ServerRequest.Validate(), checkMetadata(e.Set), checkShort("a key of metadata", e.Delete))
}

// Validate implements Validator.
func (e TagEdit) Validate() error {
	_, err := TagSet(e.Add)
	return cmp.Or(e.ServerRequest.Validate(), err, checkShort("a tag", e.Delete))
}

// Validate implements Validator.
func (r LockRequest) Validate() error {
	return cmp.Or(r.ServerRequest.Validate(), checkShortIfSet("locked_reason", r.Reason))
}
