package endpoint

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// ImagesOf names a machine's volumes in Ceph.
func ImagesOf(machine vm.Machine) (images []string) {
	for _, disk := range machine.Volumes() {
		if disk.IsRemote() {
			images = append(images, disk.Volume.Image)
		}
	}
	return images
}

// Blocklist shuts a guest on a host that is written off out of its volumes in Ceph, in case it still runs.
// It shuts out every other guest that has them open too, so it belongs in a step before the one that starts the
// guest on host. It raises the fence, so the step may give that host another task.
func Blocklist[S any](
	ctx context.Context, client *agents.Client, read *gorm.DB, run *runner.Run[S], host string,
) error {
	var images []string
	err := read.Model(&volumedb.Volume{}).Where("server_id = ? AND image <> ''", run.Subject()).
		Order("ordinal").Pluck("image", &images).Error
	if err != nil || len(images) == 0 {
		return err
	}
	// The task is best sent to the host that starts the guest, which takes a server's tasks in order.
	dead, err := agents.Dead(read, host)
	if dead {
		host, err = anyCephHost(read)
	}
	if err != nil {
		return err
	}
	raiseFence := func() error { return run.Update(ctx, func(*gorm.DB, *runner.Run[S]) error { return nil }) }
	if err := raiseFence(); err != nil {
		return err
	}
	_, err = agents.RunTask(ctx, client, run, host, wire.Blocklist, wire.BlocklistArgs{Images: images},
		agents.UntilForcedDown(run, "another host blocklists the lost guest", func(*S) {}))
	if fault.Is(err, fault.WrittenOff) {
		err = fault.New(fault.Unavailable, "the host that was to blocklist the lost guest has been forced down")
	}
	return cmp.Or(err, raiseFence())
}

func anyCephHost(read *gorm.DB) (string, error) {
	all, err := db.All[hostdb.Host](hostdb.Query(read).Order("name"))
	for _, host := range all {
		if host.Up() && host.Facts.Has(hosttrait.OfferRBD) {
			return host.Name, nil
		}
	}
	return "", cmp.Or[error](err, fault.New(fault.Unavailable, "no host that is up can blocklist the lost guest in Ceph"))
}
