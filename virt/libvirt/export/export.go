// Package export serves a running guest's disks as they were at one instant, through libvirt's backup job, and
// keeps their checkpoints. Not for import by other programs.
package export

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/nbd"
)

const (
	// agentSeconds is how long the guest may take to flush and freeze its filesystems.
	agentSeconds = 30
	endPoll      = 5 * time.Millisecond
)

// Exporter implements virt.Exporter.
type Exporter struct {
	client *connection.Client
	// sockets maps the id of each guest that is being exported to its connection.Sockets.
	sockets sync.Map
}

// New returns an exporter.
func New(client *connection.Client) *Exporter { return &Exporter{client: client} }

// Freeze implements virt.Exporter.
func (e *Exporter) Freeze(ctx context.Context, id string) error {
	return e.askAgent(ctx, id, "guest-fsfreeze-freeze")
}

// Thaw implements virt.Exporter.
func (e *Exporter) Thaw(ctx context.Context, id string) error {
	return e.askAgent(ctx, id, "guest-fsfreeze-thaw")
}

// askAgent is used in place of libvirt's own calls, which wait for the guest without a limit.
func (e *Exporter) askAgent(ctx context.Context, id, command string) error {
	return e.client.ChangeWithin(ctx, id, connection.SlowCall, func(conn *lv.Libvirt, domain lv.Domain) error {
		_, err := conn.QEMUDomainAgentCommand(domain, `{"execute": "`+command+`"}`, agentSeconds, 0)
		return err
	})
}

// BeginExport implements virt.Exporter. A new checkpoint is made just before the instant, and the older one is read
// just after it, so that either can only mark too much.
func (e *Exporter) BeginExport(
	ctx context.Context, id string, scratch map[string]string, tracking virt.Tracking,
) (readers map[string]virt.DiskReader, err error) {
	var name string
	var disks []disk
	err = e.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		name = domain.Name
		disks, err = readDisks(conn, domain, tracking != virt.Tracking{})
		return err
	})
	if err != nil {
		return nil, err
	}
	sockets, err := e.client.MakeSockets(ctx, name)
	if err != nil {
		return nil, err
	}
	e.sockets.Store(id, sockets)
	job, err := backupXML(disks, scratch, sockets.Disk)
	if err != nil {
		return nil, err
	}
	disks = slices.DeleteFunc(disks, func(d disk) bool { return scratch[d.path] == "" })
	if len(disks) != len(scratch) {
		return nil, errors.New("the guest is not using all of its disks")
	}
	err = e.client.Change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		monitor := monitor{conn, domain}
		if err := monitor.track(disks, tracking); err != nil {
			return err
		}
		if err := conn.DomainBackupBegin(domain, job, nil, lv.DomainBackupBeginReuseExternal); err != nil {
			return err
		}
		return monitor.exportChanges(disks, tracking.Since)
	})
	readers = map[string]virt.DiskReader{}
	for i := 0; i < len(disks) && err == nil; i++ {
		var changes nbd.Address
		if disks[i].top().tracks(bitmapOf(tracking.Since)) {
			changes = nbd.Address{Socket: sockets.Disk, Export: disks[i].changesExport(), Context: nbd.Bitmap(changesBitmap)}
		}
		readers[disks[i].path], err = nbd.OpenReader(ctx, sockets.Disk, disks[i].target, changes)
	}
	return readers, err
}

func backupXML(disks []disk, scratch map[string]string, socket string) (string, error) {
	pull := &libvirtxml.DomainBackupPull{
		Server: &libvirtxml.DomainBackupPullServer{UNIX: &libvirtxml.DomainBackupPullServerUNIX{Socket: socket}},
		Disks:  &libvirtxml.DomainBackupPullDisks{},
	}
	for _, d := range disks {
		entry := libvirtxml.DomainBackupPullDisk{Name: d.target, Backup: "no"}
		if path := scratch[d.path]; path != "" {
			entry.Backup, entry.Scratch = "yes", domainxml.FileSource(path)
			entry.Driver = &libvirtxml.DomainBackupDiskDriver{Type: string(cloud.Qcow2)}
		}
		pull.Disks.Disks = append(pull.Disks.Disks, entry)
	}
	return (&libvirtxml.DomainBackup{Pull: pull}).Marshal()
}

// EndExport implements virt.Exporter.
func (e *Exporter) EndExport(ctx context.Context, id string) error {
	if sockets, made := e.sockets.LoadAndDelete(id); made {
		defer sockets.(connection.Sockets).Remove()
	}
	for aborted := false; ; aborted = true {
		var exporting bool
		err := e.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
			// libvirt refuses the call if there is no backup job, or if the guest has stopped.
			_, err := conn.DomainBackupGetXMLDesc(domain, 0)
			if _, refused := errors.AsType[lv.Error](err); refused {
				return nil
			}
			exporting = err == nil
			if exporting && !aborted {
				err = conn.DomainAbortJob(domain)
			}
			return err
		})
		if err != nil || !exporting {
			return err
		} else if aborted {
			if err := backoff.Sleep(ctx, endPoll); err != nil {
				return err
			}
		}
	}
}
