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
	demoSmall  = client.Flavor{ID: "demo.small", Name: "demo.small", VCPUs: 1, RAMMiB: 512, DiskGiB: 1}
	demoMedium = client.Flavor{ID: "demo.medium", Name: "demo.medium", VCPUs: 2, RAMMiB: 640, DiskGiB: 2}
	demoLarge  = client.Flavor{ID: "demo.large", Name: "demo.large", VCPUs: 2, RAMMiB: 768, DiskGiB: 3}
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
	// lastReport is what the guest reported at its latest boot.
	lastReport guest.Report
}

func (d *demo) printLine(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format+"\n", args...) }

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
	d.printLine("Starting a cloud of two hosts, each with a libvirtd of its own.")
	d.cloud, err = start(ctx, options{
		dir: dir, listen: "127.0.0.1:0", driver: config.DriverLibvirt, hosts: 2, zones: 1, hostSize: defaultHostSize,
		network: networkFlat, overrides: []string{"log.level=warn"},
	}, logs)
	if err != nil {
		return err
	}
	err = d.boot(ctx, image)
	for _, step := range []func(context.Context) error{d.resizeLive, d.resize, d.migrateLive} {
		if err == nil {
			err = step(ctx)
		}
	}
	d.printLine("\nCleaning up.")
	if err := errors.Join(err, d.cloud.stop()); err != nil {
		return err
	}
	d.printLine(
		"The demo passed: the guest kept every write through a live resize, a cold one, a revert and a live migration.",
	)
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
	_, mediumErr := d.api.CreateFlavor(ctx, demoMedium)
	_, largeErr := d.api.CreateFlavor(ctx, demoLarge)
	if err := cmp.Or(err, smallErr, mediumErr, largeErr); err != nil {
		return err
	}
	d.printLine("\n1. Boot a guest that writes to its disk ten times a second")
	request, err := d.api.CreateServer(ctx, client.NewServer{Name: "demo", FlavorID: demoSmall.ID, ImageID: image.ID})
	if err != nil {
		return err
	}
	d.server.ID = request.ServerID
	if _, err := progress.Follow(ctx, d.api, request, d.out); err != nil {
		return err
	}
	return d.checkGuest(ctx, demoSmall)
}

func (d *demo) console(ctx context.Context) (string, error) {
	return d.api.ConsoleLog(ctx, d.server.ID)
}

func (d *demo) startMove(ctx context.Context, options client.MoveOptions) (client.Move, error) {
	err := d.requestAndWait(ctx, func(ctx context.Context, id string) (client.Request, error) {
		return d.api.StartMove(ctx, id, options)
	})
	if err != nil {
		return client.Move{}, err
	}
	return d.api.Move(ctx, d.server.ID)
}

// resizeLive takes the guest's own word for its size. Its console log would begin again at a restart.
func (d *demo) resizeLive(ctx context.Context) error {
	d.printLine("\n2. Resize it from %s to %s while it runs", demoSmall.Name, demoMedium.Name)
	if _, err := d.startMove(ctx, client.MoveOptions{FlavorID: demoMedium.ID, Live: true}); err != nil {
		return err
	}
	d.printLine("\n3. Confirm the resize, which grows the disk")
	if err := d.requestAndWait(ctx, d.api.Confirm); err != nil {
		return err
	}
	wanted := guest.Size{
		CPUs: int(demoMedium.VCPUs), DiskMiB: int(demoMedium.DiskGiB << 10),
		MemoryMiB: d.lastReport.MemoryMiB + int(demoMedium.RAMMiB-demoSmall.RAMMiB),
	}
	size, err := guest.AwaitSize(ctx, d.console, func(size guest.Size) bool { return size == wanted })
	if err != nil {
		return err
	}
	report, err := guest.Await(ctx, d.console)
	if err != nil || report.Boot != 1 {
		return cmp.Or(err, errors.New("the guest was restarted"))
	}
	d.printLine("  The guest, still in its first boot, reports: CPUs %d, memory %d MiB, disk %d MiB.",
		size.CPUs, size.MemoryMiB, size.DiskMiB)
	return nil
}

func (d *demo) resize(ctx context.Context) error {
	d.printLine("\n4. Resize it to %s on the other host, with a restart", demoLarge.Name)
	originalHost := d.server.Host
	if err := d.move(ctx, map[bool]string{true: "host2", false: "host1"}[originalHost == "host1"]); err != nil {
		return err
	}
	d.printLine("\n5. Revert that, and keep what the guest has written since it left %s", originalHost)
	console, err := d.console(ctx)
	if err != nil {
		return err
	}
	err = d.requestAndWait(ctx, func(ctx context.Context, id string) (client.Request, error) {
		return d.api.RevertWith(ctx, id, client.RevertOptions{KeepWrites: true})
	})
	grown := demoMedium
	grown.DiskGiB = demoLarge.DiskGiB
	if err == nil {
		err = d.checkGuest(ctx, grown)
	}
	if announced := guest.LastWrite(console); err == nil &&
		(d.server.Host != originalHost || d.lastReport.Writes < announced) {
		return fmt.Errorf("the guest is on %s with %d writes, not on %s with %d or more",
			d.server.Host, d.lastReport.Writes, originalHost, announced)
	}
	return err
}

// migrateLive checks that the guest counts its writes on, with no gap and no second boot.
func (d *demo) migrateLive(ctx context.Context) error {
	d.printLine("\n6. Migrate it live")
	source := d.server.Host
	move, err := d.startMove(ctx, client.MoveOptions{Live: true})
	if err != nil {
		return err
	}
	d.printLine("  %s", server.DescribeCost(move))
	last, err := guest.AwaitWrite(ctx, d.console)
	if err != nil {
		return err
	}
	d.printLine("  It has left %s for %s without a restart, and is at write %d.", source, move.Destination, last)
	if move.Live.Restarted {
		return errors.New("the guest was restarted")
	}
	return nil
}

func (d *demo) requestAndWait(ctx context.Context, send func(context.Context, string) (client.Request, error)) error {
	request, err := send(ctx, d.server.ID)
	if err == nil {
		_, err = progress.Follow(ctx, d.api, request, d.out)
	}
	return err
}

// move moves the guest, and checks that it still has every write that it announced before the move.
func (d *demo) move(ctx context.Context, host string) error {
	source := d.server.Host
	move, err := d.startMove(ctx, client.MoveOptions{FlavorID: demoLarge.ID, Host: host})
	if err != nil {
		return err
	}
	d.printLine("  %s", server.DescribeCost(move))
	if err := d.checkGuest(ctx, demoLarge); err != nil {
		return err
	}
	// The API shows only the new host's console log. The old host keeps its log on disk until the confirm.
	consoles, _ := filepath.Glob(d.cloud.path("hosts", source, "state", "instances", "*", "console.log"))
	if len(consoles) != 1 || d.server.Host == source {
		return fmt.Errorf("the guest is on %s, and %s has %d console logs of it", d.server.Host, source, len(consoles))
	}
	console, err := os.ReadFile(consoles[0])
	if err != nil {
		return err
	}
	announced := guest.LastWrite(string(console))
	d.printLine("  It completed %d writes before it left %s, and finds %d on %s.",
		announced, source, d.lastReport.Writes, d.server.Host)
	if announced == 0 || d.lastReport.Writes < announced {
		return errors.New("the guest has lost writes")
	}
	return nil
}

// checkGuest waits for the guest to boot and prints its report. The report must match the flavor, and the
// checksum of the previous boot.
func (d *demo) checkGuest(ctx context.Context, flavor client.Flavor) (err error) {
	d.server, err = d.api.Server(ctx, d.server.ID)
	if err != nil {
		return err
	}
	r, err := guest.Await(ctx, d.console)
	if err != nil {
		return err
	}
	d.printLine("  The guest, on %s, reports: CPUs %d, memory %d MiB, disk %d MiB, data %s, checksum %s.",
		d.server.Host, r.CPUs, r.MemoryMiB, r.DiskMiB, r.Data, r.Checksum)
	checksum := cmp.Or(d.lastReport.Checksum, r.Checksum)
	d.lastReport = r
	// The kernel keeps some of the memory for itself.
	matchesFlavor := int64(r.CPUs) == flavor.VCPUs &&
		int64(r.DiskMiB) == flavor.DiskGiB<<10 && int64(r.MemoryMiB) > flavor.RAMMiB/2
	if !matchesFlavor || r.Data != "ok" || r.Checksum != checksum {
		return fmt.Errorf("that is not flavor %s with the data of checksum %s", flavor.Name, checksum)
	}
	return nil
}
