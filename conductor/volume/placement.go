package volume

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/fault"
)

// maxCandidates is how many of the emptiest hosts are considered for a volume.
const maxCandidates = 32

func claimOf(v *volumedb.Volume, host string) ledger.Claim {
	return ledger.Claim{ServerID: v.ID, Host: host, Purpose: ledger.Volume, Holds: cloud.Resources{DiskGiB: v.SizeGiB}}
}

func dropClaim(tx *gorm.DB, id, host string) error {
	return ledger.Set(tx, ledger.Claim{ServerID: id, Host: host, Purpose: ledger.Volume})
}

// dropOtherClaims leaves a volume with no claim but that on its own host.
func dropOtherClaims(tx *gorm.DB, v *volumedb.Volume) error {
	others, err := db.All[ledger.Claim](tx.Where("server_id = ? AND host <> ?", v.ID, v.Host))
	for _, claim := range others {
		err = cmp.Or(err, dropClaim(tx, v.ID, claim.Host))
	}
	return err
}

// TakeRoom claims a volume's size on a host, or refuses with numbers. The host may be disabled, since the volume
// follows a server or a source that is there already.
func (s *Service) TakeRoom(tx *gorm.DB, v *volumedb.Volume, host string) error {
	claim := claimOf(v, host)
	return cmp.Or(s.requireRoom(tx, v, claim), ledger.Set(tx, claim))
}

// requireRoom locks a host, and refuses a claim for a volume's sake if the host lacks the room.
func (s *Service) requireRoom(tx *gorm.DB, v *volumedb.Volume, claim ledger.Claim) error {
	if _, err := hosts.Get(db.Locked(tx), claim.Host); err != nil {
		return err
	}
	held, heldErr := db.One[ledger.Claim](tx.Where("server_id = ? AND host = ? AND purpose = ?",
		claim.ServerID, claim.Host, cmp.Or(claim.Purpose, ledger.Guest)), nil)
	found, err := s.rooms(tx, claim.Host)
	if err := cmp.Or(heldErr, err); err != nil {
		return err
	}
	short := found[0].Check(cloud.Disk, &claim.Holds, &held.Holds)
	if short.Lacks == 0 {
		return nil
	}
	more := claim.Holds.DiskGiB - held.Holds.DiskGiB
	return fault.New(fault.Conflict, "The %s needs %d GiB more on a host that has no room for that.", v.Noun(), more).
		WithDetail("The %s needs %d GiB more on %s, which has %d GiB free.",
			v.Noun(), more, claim.Host, max(short.Has-held.Holds.DiskGiB, 0))
}

// room is a host with its capacity.
type room struct {
	hostdb.Host
	cloud.Capacity
}

func (r *room) free() int64 { return r.Available(cloud.Disk, 0) }

func (s *Service) rooms(query *gorm.DB, names ...string) ([]room, error) {
	list, err := hosts.ListByName(query, names...)
	ratios, ratiosErr := hosts.Ratios(query, list, s.cfg.Scheduler.Ratios())
	rooms := make([]room, len(list))
	for i, host := range list {
		rooms[i] = room{host.Host, cloud.Capacity{Total: host.Total, Used: host.Used, Ratios: ratios[host.Name]}}
	}
	return rooms, cmp.Or(err, ratiosErr)
}

// needs lists what a host must offer to work on volumes of some types.
func needs(backends ...cloud.Backend) []hosttrait.Trait {
	if slices.Contains(backends, cloud.RBDBackend) {
		return []hosttrait.Trait{hosttrait.Volumes, hosttrait.OfferRBD}
	}
	return []hosttrait.Trait{hosttrait.Volumes}
}

// upHosts starts a query for the hosts that are up, and offer some traits.
func upHosts(query *gorm.DB, traits []hosttrait.Trait) *gorm.DB {
	up := query.Model(&hostdb.Host{}).Where("NOT forced_down AND alive_until > " + db.Clock(query))
	for _, trait := range traits {
		up = up.Where("INSTR(facts, ?) > 0", `"`+string(trait)+`"`)
	}
	return up
}

// RBDHost chooses a host for a task on Ceph. It returns preferred if that can do the task.
func RBDHost(query *gorm.DB, preferred string) (string, error) {
	able, err := db.All[hostdb.Host](upHosts(query, needs(cloud.RBDBackend)).Select("name", "disabled"))
	if err != nil {
		return "", err
	} else if len(able) == 0 {
		return "", fault.New(fault.NoHost, "No host that is up is set up for volumes in Ceph.")
	} else if slices.ContainsFunc(able, func(h hostdb.Host) bool { return h.Name == preferred }) {
		return preferred, nil
	}
	if enabled := slices.DeleteFunc(slices.Clone(able), func(h hostdb.Host) bool {
		return h.Disabled
	}); len(enabled) > 0 {
		able = enabled
	}
	return able[rand.IntN(len(able))].Name, nil
}

// RequireHost refuses work on a volume that needs a host which is down, or which cannot handle some types.
func RequireHost(query *gorm.DB, v *volumedb.Volume, verb, name string, backends ...cloud.Backend) error {
	host, err := hosts.Get(query, name)
	if err != nil {
		return fault.AsInvalid(err)
	}
	return requireAble(&host, v, verb, backends...)
}

func requireAble(host *hostdb.Host, v *volumedb.Volume, verb string, backends ...cloud.Backend) error {
	var problem string
	switch {
	case !host.Up():
		problem = "is down"
	case !host.Facts.Has(hosttrait.Volumes):
		problem = "has an agent that is too old for volumes"
	case slices.Contains(backends, cloud.RBDBackend) && !host.Facts.Has(hosttrait.OfferRBD):
		problem = "is not set up for volumes in Ceph"
	default:
		return nil
	}
	return refuse(fault.Conflict, v, verb, "the host that this needs %s", problem).
		WithDetail("%s", refuse(fault.Conflict, v, verb, "host %s %s", host.Name, problem).Message)
}

// candidates ranks the enabled hosts, other than its own, that have room for a local volume. Those with the most free
// disk come first. zone may be "".
func (s *Service) candidates(
	query *gorm.DB, v *volumedb.Volume, zone string, traits []hosttrait.Trait,
) ([]room, error) {
	able := upHosts(query, traits).Where("NOT disabled AND name <> ?", v.Host)
	where := ""
	if zone != "" {
		able = able.Where("zone = ? OR zone = '' AND ?", zone, zone == s.cfg.Scheduler.DefaultZone)
		where = " in zone " + zone
	}
	var names []string
	err := able.Order("(SELECT COALESCE(SUM(disk_gib), 0) FROM claims WHERE host = hosts.name) + foreign_disk_gib - "+
		"total_disk_gib").Limit(maxCandidates).Pluck("name", &names).Error
	if err != nil {
		return nil, err
	} else if len(names) == 0 {
		return nil, fault.New(fault.NoHost,
			"No valid host was found for the %s: none%s is up, enabled and able to take it.",
			v.Noun(), where)
	}
	rooms, err := s.rooms(query, names...)
	if err != nil || len(rooms) == 0 {
		return nil, cmp.Or(err, db.ErrNoRow)
	}
	slices.SortStableFunc(rooms, func(a, b room) int { return cmp.Compare(b.free(), a.free()) })
	if most := rooms[0].free(); most < v.SizeGiB {
		refusal := fault.New(fault.NoHost, "No valid host was found for the %s: none%s has room for %d GiB.",
			v.Noun(), where, v.SizeGiB)
		return nil, refusal.WithDetail("%s The most is %d GiB, on %s.", refusal.Message, max(most, 0), rooms[0].Name)
	}
	return slices.DeleteFunc(rooms, func(r room) bool { return r.free() < v.SizeGiB }), nil
}

// claimBest claims room for a local volume on the best host that the ledger accepts.
func (s *Service) claimBest(tx *gorm.DB, v *volumedb.Volume, zone string, traits []hosttrait.Trait) (string, error) {
	rooms, err := s.candidates(tx, v, zone, traits)
	for _, r := range rooms {
		err = ledger.Take(tx, claimOf(v, r.Name), ledger.Assumptions{Zone: r.Zone, Ratios: r.Ratios})
		denial, denied := errors.AsType[*ledger.Denial](err)
		if !denied {
			return r.Name, err
		}
		err = fault.New(fault.NoHost, "No valid host was found for the %s: %s.", v.Noun(), denial.Summary)
	}
	return "", err
}
