package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/server"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/config"
)

var (
	demoSmall = client.Flavor{ID: "demo.small", Name: "demo.small", VCPUs: 1, RAMMiB: 128, DiskGiB: 1}
	demoLarge = client.Flavor{ID: "demo.large", Name: "demo.large", VCPUs: 2, RAMMiB: 256, DiskGiB: 2}
)

// DemoCommand is `ferry demo`.
func DemoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "demo", Example: "  ferry demo",
		Short: "Resize and migrate a real guest between two hosts on this machine, then clean up",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d := &demo{out: cmd.OutOrStdout()}
			err := d.run(cmd.Context(), cmd.ErrOrStderr())
			if err != nil && cmd.Context().Err() != nil {
				return errors.New("the demo was interrupted")
			}
			return err
		},
	}
}

type demo struct {
	out    io.Writer
	cloud  *cloud
	api    *client.Client
	server client.Server
	// seen is what the guest said at its latest boot.
	seen guest.Report
}

func (d *demo) say(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format+"\n", args...) }

func (d *demo) run(ctx context.Context, logs io.Writer) error {
	image, err := guest.Image(ctx, guest.Records, d.out)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "ferry-demo-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	d.say("Starting a cloud of two hosts, each with a libvirtd of its own.")
	d.cloud, err = start(ctx, options{
		dir: dir, listen: "127.0.0.1:0", driver: config.DriverLibvirt, hosts: 2, zones: 1, hostSize: defaultHostSize,
		overrides: []string{"resize.same_host=never", "log.level=warn"},
	}, logs)
	if err != nil {
		return err
	}
	err = d.boot(ctx, image)
	for _, scene := range []func(context.Context) error{d.resize, d.migrate} {
		if err == nil {
			err = scene(ctx)
		}
	}
	d.say("\nCleaning up.")
	if err := errors.Join(err, d.cloud.stop()); err != nil {
		return err
	}
	d.say("The demo passed: the guest kept every write through a resize, a migration and a revert.")
	return nil
}

func (d *demo) boot(ctx context.Context, imagePath string) (err error) {
	d.api, err = client.Login(ctx, d.cloud.credentials)
	if err != nil {
		return err
	}
	file, err := os.Open(imagePath)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	image, err := d.api.CreateImage(ctx, client.Image{Name: "demo", DiskFormat: "qcow2"}, file)
	_, smallErr := d.api.CreateFlavor(ctx, demoSmall)
	_, largeErr := d.api.CreateFlavor(ctx, demoLarge)
	if err := cmp.Or(err, smallErr, largeErr); err != nil {
		return err
	}
	d.say("\n1. Boot a guest that writes to its disk ten times a second")
	request, err := d.api.CreateServer(ctx, client.NewServer{Name: "demo", FlavorID: demoSmall.ID, ImageID: image.ID})
	if err != nil {
		return err
	}
	d.server.ID = request.ServerID
	if _, err := progress.Follow(ctx, d.api, request, d.out); err != nil {
		return err
	}
	return d.listen(ctx, demoSmall)
}

func (d *demo) resize(ctx context.Context) error {
	d.say("\n2. Resize it from %s to %s, on the other host", demoSmall.Name, demoLarge.Name)
	if err := d.move(ctx, d.api.Resize, demoLarge.ID); err != nil {
		return err
	}
	d.say("\n3. Confirm the resize, which frees the old host")
	return d.decide(ctx, d.api.Confirm)
}

func (d *demo) migrate(ctx context.Context) error {
	d.say("\n4. Migrate it")
	home := d.server.Host
	if err := d.move(ctx, d.api.Migrate, ""); err != nil {
		return err
	}
	writesBefore := d.seen.Writes
	d.say("\n5. Revert the migration, which brings back the disk as it left %s", home)
	if err := d.decide(ctx, d.api.Revert); err != nil {
		return err
	}
	if err := d.listen(ctx, demoLarge); err != nil {
		return err
	}
	if d.server.Host != home || d.seen.Writes != writesBefore {
		return fmt.Errorf("the guest is on %s with %d writes, not on %s with %d",
			d.server.Host, d.seen.Writes, home, writesBefore)
	}
	return nil
}

func (d *demo) decide(ctx context.Context, ask func(context.Context, string) (client.Request, error)) error {
	request, err := ask(ctx, d.server.ID)
	if err == nil {
		_, err = progress.Follow(ctx, d.api, request, d.out)
	}
	return err
}

// move moves the guest, and holds what it finds afterwards against the last write that it announced before.
func (d *demo) move(
	ctx context.Context, ask func(context.Context, string, string) (client.Request, error), target string,
) error {
	source := d.server.Host
	if err := d.decide(ctx, func(ctx context.Context, id string) (client.Request, error) {
		return ask(ctx, id, target)
	}); err != nil {
		return err
	}
	move, err := d.api.Move(ctx, d.server.ID)
	if err != nil {
		return err
	}
	d.say("  %s", server.Cost(move))
	if err := d.listen(ctx, demoLarge); err != nil {
		return err
	}
	// The API shows the console of the new host; the old one's lasts until the confirm.
	consoles, _ := filepath.Glob(d.cloud.path("hosts", source, "state", "instances", "*", "console.log"))
	if len(consoles) != 1 || d.server.Host == source {
		return fmt.Errorf("the guest is on %s, and %s has %d console logs of it", d.server.Host, source, len(consoles))
	}
	console, err := os.ReadFile(consoles[0])
	if err != nil {
		return err
	}
	announced := guest.LastWrite(string(console))
	d.say("  It completed %d writes before it left %s, and finds %d on %s.",
		announced, source, d.seen.Writes, d.server.Host)
	if announced == 0 || d.seen.Writes < announced {
		return errors.New("the guest has lost writes")
	}
	return nil
}

// listen waits for the guest to boot, prints what it says, and checks that against its flavor and its last boot.
func (d *demo) listen(ctx context.Context, flavor client.Flavor) (err error) {
	d.server, err = d.api.Server(ctx, d.server.ID)
	if err != nil {
		return err
	}
	r, err := guest.Await(ctx, func(ctx context.Context) (string, error) { return d.api.ConsoleLog(ctx, d.server.ID) })
	if err != nil {
		return err
	}
	d.say("  The guest, on %s, reports: CPUs %d, memory %d MiB, disk %d MiB, data %s, checksum %s.",
		d.server.Host, r.CPUs, r.MemoryMiB, r.DiskMiB, r.Data, r.Checksum)
	checksum := cmp.Or(d.seen.Checksum, r.Checksum)
	d.seen = r
	// The kernel keeps some of the memory for itself.
	sized := int64(r.CPUs) == flavor.VCPUs &&
		int64(r.DiskMiB) == flavor.DiskGiB<<10 && int64(r.MemoryMiB) > flavor.RAMMiB/2
	if !sized || r.Data != "ok" || r.Checksum != checksum {
		return fmt.Errorf("that is not flavor %s with the data of checksum %s", flavor.Name, checksum)
	}
	return nil
}
