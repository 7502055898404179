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

// shortAddress writes an address in its one standard way.
func shortAddress(text string) string {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.String()
	}
	return ""
}

// recorded makes an edit count once, so that a request which arrives again cannot undo a later one.
func recorded(edit func(*admission.Request) error) func(*admission.Request) error {
	return func(e *admission.Request) error {
		if err := edit(e); err != nil {
			return err
		}
		return e.Record("")
	}
}

// Update changes a server's name and the like. As in Nova, a lock does not guard those.
func (s *Service) Update(ctx context.Context, u wire.ServerUpdate) error {
	return s.AdmitEvenLocked(ctx, u.ServerRequest, recorded(func(e *admission.Request) error {
		server := &e.Server
		server.Name, server.DiskConfig = *cmp.Or(u.Name, &server.Name), *cmp.Or(u.DiskConfig, &server.DiskConfig)
		server.AccessIPv4, server.AccessIPv6 = *cmp.Or(u.AccessIPv4,
			&server.AccessIPv4), shortAddress(*cmp.Or(u.AccessIPv6, &server.AccessIPv6))
		if u.Describe {
			server.Description = u.Description
		}
		return db.Update(e.Tx, server, "name", "description", "disk_config", "access_ipv4", "access_ipv6")
	}))
}

// EditMetadata returns the metadata as it then is.
func (s *Service) EditMetadata(ctx context.Context, edit wire.MetadataEdit) (map[string]string, error) {
	err := s.Admit(ctx, edit.ServerRequest, recorded(func(e *admission.Request) error {
		metadata := map[string]string{}
		if !edit.Replace {
			maps.Copy(metadata, e.Server.Metadata)
		}
		maps.Copy(metadata, edit.Set)
		e.Server.Metadata = metadata
		if edit.Delete != "" { // which must work even over the quota
			if _, has := metadata[edit.Delete]; !has {
				return fault.New(fault.NotFound, "Metadata item %s was not found.", edit.Delete)
			}
			delete(metadata, edit.Delete)
		} else if err := checkMetadata(e.Tx, &e.Server); err != nil {
			return err
		}
		return db.Update(e.Tx, &e.Server, "metadata")
	}))
	if err != nil {
		return nil, err
	}
	server, err := servers.Get(s.DB.Read(ctx), edit.Caller, edit.ServerID)
	return server.Metadata, err
}

// EditTags returns the tags as they then are.
func (s *Service) EditTags(ctx context.Context, edit wire.TagEdit) (edited wire.TagsEdited, err error) {
	err = s.AdmitEvenLocked(ctx, edit.ServerRequest, recorded(func(e *admission.Request) (err error) {
		before := e.Server.Tags
		if edit.Delete != "" && !slices.Contains(before, edit.Delete) {
			return fault.New(fault.NotFound, "Server %s has no tag '%s'.", e.Server.ID, edit.Delete)
		}
		kept := slices.DeleteFunc(slices.Clone(before), func(tag string) bool { return edit.Replace || tag == edit.Delete })
		e.Server.Tags, err = wire.TagSet(append(kept, edit.Add...))
		if err != nil {
			return err
		}
		edited.Grew = len(e.Server.Tags) > len(before)
		return db.Update(e.Tx, &e.Server, "tags")
	}))
	if err != nil {
		return edited, err
	}
	server, err := servers.Get(s.DB.Read(ctx), edit.Caller, edit.ServerID)
	edited.Tags = server.Tags
	return edited, err
}

// Lock keeps all but administrators from acting on a server, or ends that. Only an administrator lifts an administrator's lock.
func (s *Service) Lock(ctx context.Context, request wire.LockRequest) error {
	return s.AdmitEvenLocked(ctx, request.ServerRequest, func(e *admission.Request) error {
		server, action := &e.Server, cloud.ActionLock
		switch overruled := server.LockedBy == cloud.LockedByAdmin && !e.Caller.Admin(); {
		case overruled && request.Lock:
			return nil
		case overruled:
			return fault.New(fault.Forbidden, "Instance %s was locked by an administrator, and only one can unlock it.",
				server.ID)
		case !request.Lock:
			server.LockedBy, server.LockedReason, action = "", nil, cloud.ActionUnlock
		case e.Caller.Admin():
			server.LockedBy, server.LockedReason = cloud.LockedByAdmin, request.Reason
		default:
			server.LockedBy, server.LockedReason = cloud.LockedByOwner, request.Reason
		}
		if err := db.Update(e.Tx, server, "locked_by", "locked_reason"); err != nil {
			return err
		}
		return e.Record(action)
	})
}

// ResetState marks an idle server as ERROR, or returns it to the state that its guest is in. Unlike
// Nova's, it never abandons an operation or an unconfirmed move, which would orphan a disk.
func (s *Service) ResetState(ctx context.Context, reset wire.StateReset) error {
	return s.Admit(ctx, reset.ServerRequest, func(e *admission.Request) error {
		if err := e.Require(operation.ResetState); err != nil {
			return err
		}
		server := &e.Server
		if reset.Failed {
			server.VMState = cloud.Errored
			server.Fault = cmp.Or(server.Fault, fault.New(fault.Conflict, "An administrator set the state to error."))
		} else if err := e.RequireBuilt(operation.ResetState); err != nil {
			return err
		} else {
			server.VMState, server.Fault = cmp.Or(server.PausedState, cloud.PowerState(server.Running)), nil
		}
		if err := db.Update(e.Tx, server, "vm_state", "fault"); err != nil {
			return err
		}
		return e.Record(cloud.ActionReset)
	})
}
