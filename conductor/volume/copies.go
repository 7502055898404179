package volume

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

var nextColumns = []string{"next_backend", "next_host", "next_copy", "next_image", "next_sent"}

// PlanCopy names the copy that a host is about to make of a locked volume, and stores it as Next. So whatever ends
// the operation, the copy is either used or dropped. It takes no claim.
func (s *Service) PlanCopy(tx *gorm.DB, v *volumedb.Volume, backend cloud.Backend, host string) error {
	if backend == cloud.LocalBackend {
		return s.setNext(tx, v, volumedb.Location{Backend: backend, Host: host, Copy: vm.CopyID(v.Generation+1, 1)})
	}
	maker, err := hosts.Get(tx, host)
	if err != nil {
		return err
	}
	image := cloud.RBDImage(maker.Facts.RBDPool, v.ID, v.Generation+1)
	return s.setNext(tx, v, volumedb.Location{Backend: backend, Host: host, Image: image})
}

func (s *Service) setNext(tx *gorm.DB, v *volumedb.Volume, next volumedb.Location) error {
	if err := s.DropNext(tx, v); err != nil {
		return err
	}
	v.Generation++
	v.Next = next
	return volumedb.Update(tx, v, append(nextColumns, "generation")...)
}

// UseNext records that the planned copy is whole, and is now the volume's data. A local one gets its claim. A local
// copy that the volume had is dropped, and one in Ceph is left to the caller.
func (s *Service) UseNext(tx *gorm.DB, v *volumedb.Volume) error {
	old := v.Location
	v.Location, v.Next, v.NextSent, v.CopyingFrom = v.Next, volumedb.Location{}, false, ""
	if !v.IsLocal() {
		v.Host = ""
	} else if err := cmp.Or(ledger.Set(tx, claimOf(v, v.Host)), s.followZone(tx, v, v.Host)); err != nil {
		return err
	}
	err := volumedb.Update(tx, v, append(nextColumns, "backend", "host", "copy", "image", "zone", "copying_from")...)
	if err != nil || old.Host == "" {
		return err
	} else if old.Host != v.Host {
		err = dropClaim(tx, v.ID, old.Host)
	}
	return cmp.Or(err, s.Drop(tx, v, old))
}

// followZone shows a volume in its host's zone, unless its owner has named one.
func (s *Service) followZone(tx *gorm.DB, v *volumedb.Volume, host string) error {
	known, err := hosts.Named(tx, []string{host})
	if at, found := known[host]; found && !v.ZoneRequested {
		v.Zone = at.ZoneOr(s.cfg.Scheduler.DefaultZone)
	}
	return err
}

// DropNext gives up a locked volume's planned copy, if it has one.
func (s *Service) DropNext(tx *gorm.DB, v *volumedb.Volume) error {
	next := v.Next
	if next.Host == "" {
		return nil
	}
	op, err := db.One[operationdb.Operation](tx.Select("id", "subject").Where("id = ?", v.OperationID), nil)
	if err == nil && next.IsLocal() && next.Host != v.Host {
		err = dropClaim(tx, v.ID, next.Host)
	}
	v.Next, v.NextSent = volumedb.Location{}, false
	return cmp.Or(err, volumedb.Update(tx, v, nextColumns...),
		s.scheduleCleanup(tx, v, cleanupState{Host: next.Host, Volume: refAt(v.ID, next), After: op.Subject}))
}

// Drop has a cleanup delete a whole copy, of either type, that the volume's row no longer names.
func (s *Service) Drop(tx *gorm.DB, v *volumedb.Volume, at volumedb.Location) error {
	return s.scheduleCleanup(tx, v, cleanupState{Host: at.Host, Volume: refAt(v.ID, at), Whole: true})
}
