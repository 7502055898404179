package lifecycle

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

func checkMetadata(query *gorm.DB, server *serverdb.Server) error {
	return quotas.Allow(query, ownerOf(server), quotas.MetadataItems, int64(len(server.Metadata)))
}

func ownerOf(server *serverdb.Server) quotas.Holder {
	return quotas.Holder{ProjectID: server.ProjectID, UserID: server.UserID}
}

// canonicalAddress returns the canonical form of an IP address, or "" if the text is not one.
func canonicalAddress(text string) string {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.String()
	}
	return ""
}

// recorded records an edit under its request id, so that a request which arrives twice cannot undo a later
// edit.
func recorded(edit func(*admission.Request) error) func(*admission.Request) error {
	return func(req *admission.Request) error {
		if err := edit(req); err != nil {
			return err
		}
		return req.Record("")
	}
}

// Update changes a server's name, hostname, description, disk config and access addresses. As in Nova, a lock does
// not prevent that.
func (s *Service) Update(ctx context.Context, u wire.ServerUpdate) error {
	return s.AdmitEvenLocked(ctx, u.ServerRequest, recorded(func(req *admission.Request) error {
		server := &req.Server
		server.Name, server.DiskConfig = *cmp.Or(u.Name, &server.Name), *cmp.Or(u.DiskConfig, &server.DiskConfig)
		server.AccessIPv4 = *cmp.Or(u.AccessIPv4, &server.AccessIPv4)
		server.AccessIPv6 = canonicalAddress(*cmp.Or(u.AccessIPv6, &server.AccessIPv6))
		server.Hostname = *cmp.Or(u.Hostname, &server.Hostname)
		if u.Describe {
			server.Description = u.Description
		}
		return db.Update(req.Tx, server, "name", "hostname", "description", "disk_config", "access_ipv4", "access_ipv6")
	}))
}

// EditMetadata applies an edit and returns the resulting metadata.
func (s *Service) EditMetadata(ctx context.Context, edit wire.MetadataEdit) (map[string]string, error) {
	err := s.Admit(ctx, edit.ServerRequest, recorded(func(req *admission.Request) error {
		metadata := map[string]string{}
		if !edit.Replace {
			maps.Copy(metadata, req.Server.Metadata)
		}
		maps.Copy(metadata, edit.Set)
		req.Server.Metadata = metadata
		// A delete skips the quota check, since it must work even when the server is over its quota.
		if edit.Delete != "" {
			if _, has := metadata[edit.Delete]; !has {
				return fault.New(fault.NotFound, "Metadata item %s was not found.", edit.Delete)
			}
			delete(metadata, edit.Delete)
		} else if err := checkMetadata(req.Tx, &req.Server); err != nil {
			return err
		}
		return db.Update(req.Tx, &req.Server, "metadata")
	}))
	if err != nil {
		return nil, err
	}
	server, err := servers.Get(s.DB.Read(ctx), edit.Caller, edit.ServerID)
	return server.Metadata, err
}

// EditTags applies an edit and returns the resulting tags.
func (s *Service) EditTags(ctx context.Context, edit wire.TagEdit) (edited wire.TagEditResult, err error) {
	err = s.AdmitEvenLocked(ctx, edit.ServerRequest, recorded(func(req *admission.Request) (err error) {
		before := req.Server.Tags
		if edit.Delete != "" && !slices.Contains(before, edit.Delete) {
			return fault.New(fault.NotFound, "Server %s has no tag '%s'.", req.Server.ID, edit.Delete)
		}
		kept := slices.DeleteFunc(slices.Clone(before), func(tag string) bool { return edit.Replace || tag == edit.Delete })
		req.Server.Tags, err = wire.TagSet(append(kept, edit.Add...))
		if err != nil {
			return err
		}
		edited.Grew = len(req.Server.Tags) > len(before)
		return db.Update(req.Tx, &req.Server, "tags")
	}))
	if err != nil {
		return edited, err
	}
	server, err := servers.Get(s.DB.Read(ctx), edit.Caller, edit.ServerID)
	edited.Tags = server.Tags
	return edited, err
}

// Lock locks or unlocks a server. Only administrators can act on a locked server, and only an administrator
// can remove an administrator's lock.
func (s *Service) Lock(ctx context.Context, request wire.LockRequest) error {
	return s.AdmitEvenLocked(ctx, request.ServerRequest, func(req *admission.Request) error {
		server, action := &req.Server, cloud.ActionLock
		overruled := server.LockedBy == cloud.LockedByAdmin && !req.Caller.Admin()
		switch {
		case overruled && request.Lock:
			return nil
		case overruled:
			return fault.New(fault.Forbidden, "Instance %s was locked by an administrator, and only one can unlock it.",
				server.ID)
		case !request.Lock:
			server.LockedBy, server.LockedReason, action = "", nil, cloud.ActionUnlock
		case req.Caller.Admin():
			server.LockedBy, server.LockedReason = cloud.LockedByAdmin, request.Reason
		default:
			server.LockedBy, server.LockedReason = cloud.LockedByOwner, request.Reason
		}
		if err := db.Update(req.Tx, server, "locked_by", "locked_reason"); err != nil {
			return err
		}
		return req.Record(action)
	})
}

// ResetState marks an idle server as ERROR, or returns it to the state that its guest is in. Unlike
// Nova's, it never abandons an operation or an unconfirmed move, which would orphan a disk.
func (s *Service) ResetState(ctx context.Context, reset wire.StateReset) error {
	return s.Admit(ctx, reset.ServerRequest, func(req *admission.Request) error {
		if err := req.Require(operation.ResetState); err != nil {
			return err
		}
		server := &req.Server
		if reset.Failed {
			server.VMState = cloud.Errored
			server.Fault = cmp.Or(server.Fault, fault.New(fault.Conflict, "An administrator set the state to error."))
		} else if err := req.RequireBuilt(operation.ResetState); err != nil {
			return err
		} else {
			server.VMState, server.Fault = cmp.Or(server.PausedState, cloud.PowerState(server.Running)), nil
		}
		if err := db.Update(req.Tx, server, "vm_state", "fault"); err != nil {
			return err
		}
		return req.Record(cloud.ActionReset)
	})
}
