package migration

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"slices"
	"sync"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

const (
	cannotMigrate = "the guest cannot be migrated while it runs"
	// performCall sets no limit worth the name. The caller ends a migration that makes no progress.
	performCall = 1 << 20
)

// CheckMigration runs the first phase alone, which leaves no job behind.
func (m *Migrator) CheckMigration(ctx context.Context, id string) error {
	err := m.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		// The flag for local disks is given only so that libvirt does not object to them.
		_, _, err := conn.DomainMigrateBegin3Params(domain, nil, uint32(baseFlags|lv.MigrateNonSharedInc))
		return err
	})
	return refusal(fault.Conflict, cannotMigrate, err)
}

// readRunning returns a running domain, and whether it must be paused while its memory is sent.
func (m *Migrator) readRunning(ctx context.Context, id string) (live *libvirtxml.Domain, mustPause bool, err error) {
	var text string
	err = m.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		text, err = conn.DomainGetXMLDesc(domain, 0)
		return err
	})
	live, parseErr := domainxml.Parse(text)
	if err := cmp.Or(err, parseErr); err != nil || !definition.MissesWrites(live, 0) {
		return live, false, err
	}
	// The guest is asked, since it may run an older QEMU than the one that is installed.
	answer, err := m.ask(ctx, id, `{"execute": "query-version"}`)
	var reply struct {
		Return struct{ QEMU struct{ Major uint64 } }
	}
	err = cmp.Or(err, json.Unmarshal([]byte(answer), &reply))
	return live, definition.MissesWrites(live, reply.Return.QEMU.Major*1_000_000), err
}

// BeginMigration keeps others from changing the domain until the migration has ended.
func (m *Migrator) BeginMigration(
	ctx context.Context, id string, options virt.MigrationOptions,
) (offer virt.MigrationOffer, err error) {
	live, mustPause, err := m.readRunning(ctx, id)
	if err != nil {
		return offer, err
	}
	offer.MustPause = mustPause
	offer.Shared = options.Shared
	for _, disk := range live.Devices.Disks {
		if slices.Contains(options.Mirror, domainxml.PathOf(disk.Source)) {
			offer.Disks = append(offer.Disks, disk.Target.Dev)
		}
	}
	own, err := m.open(ctx, id, live.Name, offer.Disks, offer.Shared)
	if err != nil {
		return offer, err
	}
	own.flags |= lv.MigrateChangeProtection
	if mustPause { // libvirt then pauses the guest once its disks are mirrored.
		own.flags &^= lv.MigrateLive
	}
	// QEMU cannot turn throttling on in mid-migration, so it starts with steps too small to matter.
	for _, name := range []string{lv.MigrateParamAutoConvergeInitial, lv.MigrateParamAutoConvergeIncrement} {
		own.params = append(own.params, lv.TypedParam{Field: name, Value: *lv.NewTypedParamValueInt(1)})
	}
	err = cmp.Or(m.SetPauseBudget(ctx, id, options.PauseBudget),
		own.Call(ctx, connection.SlowCall, func(conn *lv.Libvirt) (err error) {
			offer.Cookie, offer.Domain, err = conn.DomainMigrateBegin3Params(own.domain, own.params, uint32(own.flags))
			return err
		}))
	return offer, refusal(fault.Conflict, cannotMigrate, err)
}

// PerformMigration listens on the sockets that libvirt takes for the destination's.
func (m *Migrator) PerformMigration(
	ctx context.Context, id string, cookie []byte, relay func(string, net.Conn),
) (result virt.Migrated, err error) {
	own, err := m.find(id)
	if err != nil {
		return result, err
	}
	var accepting sync.WaitGroup
	defer accepting.Wait()
	for _, stream := range []string{virt.MemoryStream, virt.DiskStream} {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", own.sockets.Path(stream))
		if err != nil {
			return result, err
		}
		defer func() { _ = listener.Close() }()
		accepting.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				relay(stream, conn)
			}
		})
	}
	began := time.Now()
	err = own.Call(ctx, performCall, func(conn *lv.Libvirt) (err error) {
		result.Cookie, err = conn.DomainMigratePerform3Params(own.domain, nil, own.params, cookie, own.flags)
		return err
	})
	if at := m.client.PausedAt(id); at.After(began) {
		result.PausedAt = at
	}
	return result, err
}

// SetPauseBudget sets QEMU's downtime limit.
func (m *Migrator) SetPauseBudget(ctx context.Context, id string, budget time.Duration) error {
	return m.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainMigrateSetMaxDowntime(domain, uint64(budget.Milliseconds()), 0)
	})
}

// Throttle makes each of QEMU's steps take a further fifth of the processors' time.
func (m *Migrator) Throttle(ctx context.Context, id string) error {
	return m.monitor(ctx, id,
		`{"execute": "migrate-set-parameters", "arguments": {"cpu-throttle-initial": 20, "cpu-throttle-increment": 20}}`)
}
