package migration

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/libvirt/definition"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

const cannotReceive = "the destination's hypervisor cannot take the running guest"

// PrepareMigration returns only once the guest's ports forward traffic, so that it misses none when it runs.
func (m *Migrator) PrepareMigration(
	ctx context.Context, d virt.Definition, offer virt.MigrationOffer,
) (cookie []byte, err error) {
	domain, err := m.incomingDomain(ctx, d, offer)
	if err != nil {
		return nil, err
	}
	encoded, err := domain.Marshal()
	if err != nil {
		return nil, err
	}
	own, err := m.open(ctx, d.ID, domain.Name, offer.Disks, offer.Shared)
	if err != nil {
		return nil, err
	}
	m.client.ForgetPowerOff(d.ID)
	own.params = append(own.params, text(lv.MigrateParamDestName, domain.Name))
	params := append(slices.Clip(own.params), text(lv.MigrateParamDestXML, encoded))
	err = own.Call(ctx, connection.SlowCall, func(conn *lv.Libvirt) (err error) {
		cookie, _, err = conn.DomainMigratePrepare3Params(params, offer.Cookie, uint32(own.flags))
		return err
	})
	if err != nil {
		return nil, refusal(fault.Refused, cannotReceive, err)
	}
	var macs []string
	for _, nic := range domain.Devices.Interfaces {
		macs = append(macs, nic.MAC.Address)
	}
	return cookie, hostinfo.AwaitForwarding(ctx, macs)
}

func (m *Migrator) incomingDomain(
	ctx context.Context, d virt.Definition, offer virt.MigrationOffer,
) (*libvirtxml.Domain, error) {
	var saved string
	err := m.client.OnDomain(ctx, d.ID, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		saved, err = conn.DomainGetXMLDesc(domain, lv.DomainXMLInactive|lv.DomainXMLSecure)
		return err
	})
	defined, definedErr := domainxml.Parse(saved)
	live, liveErr := domainxml.Parse(offer.Domain)
	if err := cmp.Or(err, definedErr, liveErr); err != nil {
		return nil, err
	}
	if live.UUID != d.ID || live.OS == nil {
		return nil, fault.New(fault.Conflict, "the source offers another guest")
	}
	return live, definition.AdaptIncoming(live, defined, d.Disks, offer.Shared)
}

// DialMigration connects to QEMU's own socket.
func (m *Migrator) DialMigration(ctx context.Context, id, stream string) (net.Conn, error) {
	own, err := m.find(id)
	if err != nil {
		return nil, err
	}
	return (&net.Dialer{}).DialContext(ctx, "unix", own.sockets.Path(stream))
}

// FinishMigration with no cookie says that the source has failed. The error then tells what this host's QEMU
// has logged, if that is the cause.
func (m *Migrator) FinishMigration(ctx context.Context, id string, cookie []byte) error {
	own, err := m.find(id)
	if err != nil {
		return err
	}
	err = own.Call(ctx, connection.SlowCall, func(conn *lv.Libvirt) error {
		var failed int32
		if cookie == nil {
			failed = 1
			awaitExit(conn, own.domain)
		}
		_, _, err := conn.DomainMigrateFinish3Params(own.params, cookie, uint32(own.flags), failed)
		if answer, _ := errors.AsType[lv.Error](err); lv.ErrorNumber(answer.Code) == lv.ErrMigrateFinishOk {
			return nil
		}
		return err
	})
	return refusal(fault.Refused, cannotReceive, err)
}

// awaitExit gives a QEMU that is giving up a moment to do so, since only then does libvirt have its last words.
func awaitExit(conn *lv.Libvirt, domain lv.Domain) {
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(jobPoll) {
		if active, _ := conn.DomainIsActive(domain); active == 0 {
			return
		}
	}
}
