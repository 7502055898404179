// Package migration moves running guests with the five phases of libvirt's migration protocol. Ferry calls
// each phase itself, on its own host's libvirtd, so the two daemons never connect to each other and the choice
// of which guest runs on stays with Ferry. Not for import by other programs.
package migration

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt/libvirt/connection"
)

const (
	jobPoll = 20 * time.Millisecond
	// endTimeout is how long libvirt may take to wind a migration up.
	endTimeout = time.Minute
	// baseFlags never include post-copy, under which a cut link kills the guest. The abort on an I/O error
	// keeps the agent from resuming a guest for its full disk just as it is handed over.
	baseFlags = lv.MigrateLive | lv.MigratePaused | lv.MigrateAbortOnError | lv.MigrateAutoConverge
)

// Migrator implements virt.Migrator.
type Migrator struct {
	client *connection.Client

	mu       sync.Mutex
	underWay map[string]*migration
}

// New returns a migrator.
func New(client *connection.Client) *Migrator {
	return &Migrator{client: client, underWay: map[string]*migration{}}
}

// migration is this host's end of one migration.
type migration struct {
	*connection.Held
	domain  lv.Domain
	sockets connection.Sockets
	flags   lv.DomainMigrateFlags
	params  []lv.TypedParam
}

// open starts this host's end of a migration. EndMigration or StopMigrated must follow, even after an error.
func (m *Migrator) open(ctx context.Context, id, name string, disks []string, shared bool) (*migration, error) {
	m.close(id)
	domain, err := connection.DomainOf(id)
	if err != nil {
		return nil, err
	}
	own := &migration{domain: domain, flags: baseFlags}
	own.sockets, err = m.client.MakeSockets(ctx, name)
	if err != nil {
		return nil, err
	}
	own.Held, err = m.client.Hold(ctx)
	if err != nil {
		own.sockets.Remove()
		return nil, err
	}
	own.params = []lv.TypedParam{text(lv.MigrateParamURI, "unix://"+own.sockets.Memory)}
	if len(disks) > 0 {
		// With synchronous writes, the mirror catches up with a guest that writes faster than the link.
		own.flags |= lv.MigrateNonSharedInc | lv.MigrateNonSharedSynchronousWrites
		own.params = append(own.params, text(lv.MigrateParamDisksURI, "unix://"+own.sockets.Disk))
	}
	for _, disk := range disks {
		own.params = append(own.params, text(lv.MigrateParamMigrateDisks, disk))
	}
	// libvirt knows only some shared file systems by their type, while Ferry has proved that this one is.
	if shared {
		own.flags |= lv.MigrateUnsafe
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.underWay[id] = own
	return own, nil
}

func (m *Migrator) find(id string) (*migration, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if own := m.underWay[id]; own != nil {
		return own, nil
	}
	return nil, errors.New("no migration of the guest is under way")
}

// close drops the session. libvirt then destroys a guest that is still arriving, and leaves one paused that
// has been sent whole.
func (m *Migrator) close(id string) {
	m.mu.Lock()
	own := m.underWay[id]
	delete(m.underWay, id)
	m.mu.Unlock()
	if own != nil {
		own.Close()
		own.sockets.Remove()
	}
}

// EndMigration also ends a migration that an agent which died has left to libvirtd.
func (m *Migrator) EndMigration(ctx context.Context, id string) error {
	m.close(id)
	for deadline := time.Now().Add(endTimeout); time.Now().Before(deadline); {
		var direction Direction
		err := m.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
			_, direction = Job(conn, domain)
			if direction == Outgoing {
				_ = conn.DomainAbortJob(domain) // It fails if the job has just ended.
			}
			_, err := conn.DomainIsActive(domain)
			return err
		})
		if lv.IsNotFound(err) {
			return nil
		} else if err != nil || direction == None {
			return err
		}
		if err := backoff.Sleep(ctx, jobPoll); err != nil {
			return err
		}
	}
	return connection.GuestHung(fmt.Errorf("libvirt has not ended the guest's migration within %s", endTimeout))
}

// StopMigrated ends the guest with the last phase of a migration, and begins one for that purpose if need be.
// A plain destroy would give the guest's files back to root, and so take them from the other host's QEMU.
func (m *Migrator) StopMigrated(ctx context.Context, id string) error {
	confirm := func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainMigrateConfirm3Params(domain, nil, nil, uint32(lv.MigrateLive), 0)
	}
	if own, err := m.find(id); err == nil && own.flags&lv.MigrateChangeProtection != 0 {
		// If this fails, the calls below stop the guest.
		_ = own.Call(ctx, connection.SlowCall, func(conn *lv.Libvirt) error { return confirm(conn, own.domain) })
	}
	if err := m.EndMigration(ctx, id); err != nil {
		return err
	}
	err := m.client.Change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		active, err := conn.DomainIsActive(domain)
		if err != nil || active == 0 {
			return err
		}
		const flags = lv.MigrateLive | lv.MigrateUnsafe | lv.MigrateChangeProtection
		_, _, err = conn.DomainMigrateBegin3Params(domain, nil, uint32(flags))
		if err == nil && confirm(conn, domain) == nil {
			return nil
		}
		return conn.DomainDestroy(domain)
	})
	if lv.IsNotFound(err) {
		return nil
	}
	return err
}

// Announce repeats the announcement that QEMU makes by itself, which a switch may have missed.
func (m *Migrator) Announce(ctx context.Context, id string) error {
	return m.monitor(ctx, id,
		`{"execute": "announce-self", "arguments": {"initial": 50, "max": 550, "rounds": 5, "step": 100}}`)
}

// refusal makes libvirt's own answer a fault of the given kind. Any other error stays as it is.
func refusal(kind fault.Kind, message string, err error) error {
	if _, answered := errors.AsType[lv.Error](err); answered {
		return fault.Hide(kind, message, err)
	}
	return err
}

func text(name, value string) lv.TypedParam {
	return lv.TypedParam{Field: name, Value: *lv.NewTypedParamValueString(value)}
}
