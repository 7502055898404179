package lifecycle

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Nova's limits.
const (
	maxMetadataItems = 128
	maxTags          = 50
	maxTagLength     = 60
)

// Create admits a build. A server that fits nowhere is admitted too, and ends in ERROR with the reason.
func (s *Service) Create(ctx context.Context, r wire.NewServer) error {
	if err := checkLabels(r); err != nil {
		return err
	}
	read := s.DB.Read(ctx)
	flavor, err := flavors.Get(read, r.Caller, r.FlavorID)
	if err != nil {
		return fault.AsInvalid(err)
	}
	image, err := images.Get(read, r.Caller, r.ImageID)
	if err != nil {
		return fault.AsInvalid(err)
	}
	if image.Status != images.Active {
		return fault.New(fault.Invalid, "Image %s is not active: its file has not been uploaded.", image.ID)
	}
	server := db.Server{
		ID: r.ID, Name: r.Name, Description: r.Description, ProjectID: r.Caller.ProjectID, UserID: r.Caller.UserID,
		Flavor: flavor.Copy(), Image: image.Copy(), Metadata: r.Metadata, Tags: slices.Compact(slices.Sorted(slices.Values(r.Tags))),
		DiskConfig: r.DiskConfig, RequestedZone: r.Zone, VMState: cloud.Building,
	}
	if err := cmp.Or(server.Image.CheckFits(server.Flavor), s.checkZone(read, r.Zone)); err != nil {
		return err
	}
	state := building{
		Placement: placement.Request(server.Flavor, server.Image), Image: server.Image,
		Machine: cloud.NewMachine(server.Name, server.Flavor, server.Image.Base),
	}
	state.Placement.Zone = r.Zone
	return s.Gate.Create(ctx, r.Caller, server, func(e *admission.Entry) error {
		return admission.Start(e, s.build, cloud.ActionCreate, cloud.Scheduling, state)
	})
}

func checkLabels(r wire.NewServer) error {
	switch {
	case len(r.Metadata) > maxMetadataItems:
		return fault.New(fault.Forbidden, "A server may have at most %d metadata items.", maxMetadataItems)
	case len(r.Tags) > maxTags:
		return fault.New(fault.Invalid, "A server may have at most %d tags.", maxTags)
	}
	err := cmp.Or(cloud.CheckName("name", r.Name), cloud.CheckPairs("metadata", r.Metadata))
	if r.Description != nil {
		err = cmp.Or(err, cloud.CheckText("description", *r.Description, cloud.MaxNameLength))
	}
	for _, tag := range r.Tags {
		if tag == "" || strings.ContainsAny(tag, "/,") {
			return fault.New(fault.Invalid, "The tag %q is empty, or holds a slash or a comma.", tag)
		}
		err = cmp.Or(err, cloud.CheckText("a tag", tag, maxTagLength))
	}
	return err
}

func (s *Service) checkZone(read *gorm.DB, zone string) error {
	if zone == "" {
		return nil
	}
	query := read.Where("zone = ?", zone)
	if zone == s.cfg.Scheduler.DefaultZone {
		query = query.Or("zone = ''")
	}
	if exists, err := db.Exists[db.Host](query); err != nil || exists {
		return err
	}
	return fault.New(fault.Invalid, "The requested availability zone is not available: no host is in zone %q.", zone)
}
