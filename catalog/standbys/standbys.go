// Package standbys reads how well servers are protected. Not for import by other programs.
package standbys

import (
	"cmp"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

// State sums up a server's protection.
type State string

// The states. Failed means that the server will get no whole standby until somebody removes the cause.
const (
	Unprotected State = "unprotected"
	Waiting     State = "waiting"
	Copying     State = "copying"
	Whole       State = "whole"
	Failed      State = "failed"
)

// Status is a protected server with its standby, as they were when db.Clock had the value Clock.
type Status struct {
	Protection standbydb.Protection
	// Server has only the columns that bear on a standby. Standby has no Copy if the server has none.
	Server  serverdb.Server
	Standby standbydb.Standby
	// GuestHost and StandbyHost are as hosts.Named gives them.
	GuestHost, StandbyHost hostdb.Host
	Clock                  int64
	// Volumes are those that the guest has, with only their names, backends and disks.
	Volumes []volumedb.Volume
}

// List returns the status of every protected server, the longest protected first.
func List(read *gorm.DB) ([]Status, error) {
	return list(read, func(string) *gorm.DB { return read })
}

// Of returns a server's status, which is the zero Status if it is not protected.
func Of(read *gorm.DB, serverID string) (Status, error) {
	found, err := list(read, func(column string) *gorm.DB { return read.Where(column+" = ?", serverID) })
	return append(found, Status{})[0], err
}

func list(read *gorm.DB, narrowed func(idColumn string) *gorm.DB) ([]Status, error) {
	protections, err := db.All[standbydb.Protection](narrowed("server_id").Order("created_at, server_id"))
	if err != nil || len(protections) == 0 {
		return nil, err
	}
	servers, serversErr := db.All[serverdb.Server](narrowed("id").Where("id IN (SELECT server_id FROM protections)").
		Select("id", "project_id", "flavor", "image", "host", "copy", "vm_state", "generation", "operation_id"))
	kept, keptErr := db.Bulk[standbydb.Standby](narrowed("server_id").Where("state = ?", standbydb.Kept))
	var names []string
	serverByID, standbyByServer := map[string]serverdb.Server{}, map[string]standbydb.Standby{}
	for _, server := range servers {
		serverByID[server.ID], names = server, append(names, server.Host)
	}
	for _, standby := range kept {
		standbyByServer[standby.ServerID], names = standby, append(names, standby.Host)
	}
	known, hostsErr := hosts.Named(read, names)
	clock, err := standbydb.Clock(read)
	volumes, volumesErr := db.All[volumedb.Volume](narrowed("server_id").
		Where("server_id IN (SELECT server_id FROM protections) AND attached_at IS NOT NULL").
		Select("id", "name", "backend", "server_id", "disk").Order("ordinal"))
	attached := map[string][]volumedb.Volume{}
	for _, volume := range volumes {
		attached[volume.ServerID] = append(attached[volume.ServerID], volume)
	}
	var all []Status
	for _, protection := range protections {
		if server, found := serverByID[protection.ServerID]; found {
			standby := standbyByServer[server.ID]
			all = append(all, Status{
				protection, server, standby, known[server.Host], known[standby.Host], clock, attached[server.ID],
			})
		}
	}
	return all, cmp.Or(serversErr, keptErr, hostsErr, volumesErr, err)
}

// HasStandby reports whether the server has a standby, whole or not.
func (s *Status) HasStandby() bool { return s.Standby.Copy != "" }

// Lag is the age of the instant that a whole standby is known to hold. It goes on growing when reports stop.
func (s *Status) Lag() time.Duration { return s.Standby.Lag(s.Clock) }

// lacking returns a local volume of the guest that the standby does not have, or nil.
func (s *Status) lacking() *volumedb.Volume {
	for i, volume := range s.Volumes {
		if volume.Backend == cloud.LocalBackend && !slices.Contains(s.Standby.Disks, volume.Disk) {
			return &s.Volumes[i]
		}
	}
	return nil
}

// State sums the status up.
func (s *Status) State() State {
	switch {
	case s.Server.ID == "":
		return Unprotected
	case s.Standby.Instant != nil && s.Standby.Serves(&s.Server) && s.lacking() == nil:
		return Whole
	case s.Protection.Problem != nil, s.Standby.Problem != nil && s.Standby.Problem.Kind == fault.Invalid:
		return Failed
	case s.HasStandby() && s.Standby.Serves(&s.Server):
		return Copying
	}
	return Waiting
}

// Problem says why the server has no standby, or why that falls behind or is in the wrong place. It may be nil.
func (s *Status) Problem() *fault.Error {
	waits := func(why string) *fault.Error { return fault.New(fault.Conflict, "%s", why) }
	switch {
	case s.Server.ID == "":
		return nil
	case s.Server.VMState.IsShelved():
		return waits("The standby waits until the server is unshelved.")
	case s.Server.Host == "" || s.Server.VMState == cloud.Building:
		return waits("The standby waits until the server has been built.")
	case !s.GuestHost.Up():
		return fault.New(fault.Silent, "The guest's host is down.").
			WithDetail("The guest's host, %s, is down.", s.Server.Host)
	case !s.HasStandby() && s.Server.VMState == cloud.Resized:
		return waits("The standby waits for the decision: confirm or revert the move.")
	case s.Protection.Problem != nil:
		return s.Protection.Problem
	case !s.HasStandby() && s.Server.OperationID != 0:
		return waits("The standby waits for the server's operation to end.")
	case s.HasStandby() && !s.StandbyHost.Up():
		return fault.New(fault.Silent, "The standby's host is down.").
			WithDetail("The standby's host, %s, is down.", s.Standby.Host)
	}
	problem := cmp.Or(s.Standby.HostProblem, s.Standby.Problem)
	if volume := s.lacking(); problem == nil && volume != nil && s.Standby.Instant != nil {
		return waits("The standby does not have volume " + volume.Label() + " yet.")
	}
	return problem
}

// ProtectIfAsked protects a new server whose flavor asks for that.
func ProtectIfAsked(tx *gorm.DB, server *serverdb.Server) error {
	if !demand.AsksForStandby(server.Flavor.ExtraSpecs) {
		return nil
	} else if err := quotas.AdmitProtection(tx, server); err != nil {
		return err
	}
	return standbydb.Protect(tx, server.ID)
}
