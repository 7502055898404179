package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// migration is one host's end of a migration.
type migration struct {
	// disks are the roles of the disks that are mirrored.
	disks []string
	// arrived gets the outcome of the destination's one stream.
	arrived chan error
}

// migratedState is all that the stream carries: each mirrored disk's top layer, by its role.
type migratedState map[string]layer

func (h *hypervisor) migrationOf(id string) (*migration, error) {
	if found, ok := h.migrations.Load(id); ok {
		return found.(*migration), nil
	}
	return nil, errors.New("no migration of the guest is under way")
}

// CheckMigration objects if the server's metadata had sim_migration=blocked when it was defined.
func (h *hypervisor) CheckMigration(_ context.Context, id string) error {
	d, err := load[domain](h.path(id))
	if seed := d.Definition.Machine.Seed; seed != nil && seed.Metadata["sim_migration"] == "blocked" {
		return fault.New(fault.Conflict, "the guest cannot be migrated while it runs: it has a simulated blocker")
	}
	return err
}

func (h *hypervisor) MeasureGuest(_ context.Context, id string) (virt.GuestLoad, error) {
	d, err := load[domain](h.path(id))
	return virt.GuestLoad{UsedMemory: d.Definition.Machine.RAMMiB * cloud.MiB}, err
}

func (h *hypervisor) BeginMigration(
	ctx context.Context, id string, options virt.MigrationOptions,
) (virt.MigrationOffer, error) {
	d, err := load[domain](h.path(id))
	size, _ := json.Marshal(d.liveSize())
	offer := virt.MigrationOffer{Shared: options.Shared, Domain: string(size)}
	for _, disk := range d.Definition.Disks {
		if slices.Contains(options.Mirror, disk.Path) {
			offer.Disks = append(offer.Disks, disk.Role)
		}
	}
	h.migrations.Store(id, &migration{disks: offer.Disks})
	return offer, errors.Join(err, h.CheckMigration(ctx, id))
}

func (h *hypervisor) PrepareMigration(
	_ context.Context, definition virt.Definition, offer virt.MigrationOffer,
) ([]byte, error) {
	h.migrations.Store(definition.ID, &migration{arrived: make(chan error, 1)})
	return nil, h.change(definition.ID, func(d *domain) error {
		d.Running, d.Paused, d.Migrated = true, true, true
		return cmp.Or(h.openImages(d, definition.Machine.Images()...), json.Unmarshal([]byte(offer.Domain), &d.Size))
	})
}

func (h *hypervisor) DialMigration(_ context.Context, id, _ string) (net.Conn, error) {
	own, err := h.migrationOf(id)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	go func() {
		defer func() { _ = near.Close() }()
		var state migratedState
		err := json.NewDecoder(near).Decode(&state)
		err = errors.Join(err, h.change(id, func(d *domain) (err error) {
			for _, disk := range d.Definition.Disks {
				if sent, mirrored := state[disk.Role]; mirrored && d.Running {
					err = errors.Join(err, changeLayer(disk.Path, func(l *layer) {
						maps.Copy(l.Blocks, sent.Blocks)
						l.Checkpoints = sent.Checkpoints
					}))
				}
			}
			return err
		}))
		own.arrived <- err
	}()
	return far, nil
}

func (h *hypervisor) PerformMigration(
	_ context.Context, id string, _ []byte, relay func(string, net.Conn),
) (virt.Migrated, error) {
	own, err := h.migrationOf(id)
	if err != nil {
		return virt.Migrated{}, err
	}
	result, state := virt.Migrated{Cookie: []byte("simulated"), PausedAt: time.Now()}, migratedState{}
	err = h.change(id, func(d *domain) error {
		if !d.Running {
			return errors.New("the guest is not running")
		}
		// The guest writes until it is paused, so a mirror that missed the end would lose a block.
		_, err := d.write("migration")
		for _, disk := range d.Definition.Disks {
			if slices.Contains(own.disks, disk.Role) {
				top, topErr := load[layer](disk.Path)
				state[disk.Role], err = top, errors.Join(err, topErr)
			}
		}
		d.Paused, d.Migrated = true, true
		return err
	})
	if err != nil {
		return result, err
	}
	near, far := net.Pipe()
	relay(virt.MemoryStream, far)
	return result, errors.Join(json.NewEncoder(near).Encode(state), near.Close())
}

func (h *hypervisor) FinishMigration(ctx context.Context, id string, cookie []byte) error {
	own, err := h.migrationOf(id)
	if err != nil || cookie == nil {
		return err
	}
	select {
	case err = <-own.arrived:
	case <-ctx.Done():
		return ctx.Err()
	}
	return errors.Join(err, h.change(id, func(d *domain) error {
		if !d.Running {
			return errors.New("the guest has stopped")
		}
		log, err := os.OpenFile(d.Definition.Console, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
		if err == nil {
			_, err = log.WriteString("migrated\n")
		}
		return errors.Join(err, log.Close())
	}))
}

func (h *hypervisor) EndMigration(_ context.Context, id string) error {
	h.migrations.Delete(id)
	return nil
}

func (h *hypervisor) StopMigrated(ctx context.Context, id string) error {
	return errors.Join(h.EndMigration(ctx, id), h.Kill(ctx, id))
}

// MigrationProgress reports the first pass, since a simulated guest needs no more.
func (*hypervisor) MigrationProgress(context.Context, string) (virt.MigrationProgress, error) {
	return virt.MigrationProgress{Pass: 1}, nil
}

// A simulated guest has no processors to slow down, no owner for its files, and no network.

func (*hypervisor) SetPauseBudget(context.Context, string, time.Duration) error { return nil }

func (*hypervisor) Throttle(context.Context, string) error { return nil }

func (*hypervisor) ReclaimFiles(context.Context, []string) error { return nil }

func (*hypervisor) Announce(context.Context, string) error { return nil }
