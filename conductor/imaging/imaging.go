// Package imaging saves servers' disks as images. It runs Nova's createImage and createBackup, and has the parts
// from which other operations make images. Not for import by other programs.
package imaging

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// deletionCheck is how often Save looks whether its image has been deleted.
const deletionCheck = time.Second

// Nova's properties that say where an image came from.
const (
	typeProperty       = "image_type"
	serverProperty     = "instance_uuid"
	backupTypeProperty = "backup_type"
)

// notInherited lists the properties that are true only of the file that a server was built from.
var notInherited = []string{
	"cache_in_nova", "bittorrent", "cinder_encryption_key_id", "cinder_encryption_key_deletion_policy",
	"img_signature", "img_signature_hash_method", "img_signature_key_type", "img_signature_certificate_uuid",
	backupTypeProperty, cloud.MappingsProperty, "img_" + cloud.MappingsProperty,
}

// Spec describes an image to make.
type Spec struct {
	ID, Name string
	// Properties are set over those that the image inherits.
	Properties map[string]string
	// Protected keeps users from deleting it.
	Protected bool
}

// Begin adds the record of an image of the request's server, which belongs to the server's owner. The state of the
// operation that the request starts must hold the image's id.
func Begin(req *admission.Request, spec Spec) error {
	server := &req.Server
	host, err := hosts.Get(req.Tx, server.Host)
	if err != nil {
		return err
	}
	if err := req.RequireTasks(host, string(wire.UploadImage)); err != nil {
		return err
	}
	inherited, err := serverdb.Properties(req.Tx, server.Image.PropertySet, server.Image.Properties)
	if err != nil {
		return err
	}
	properties := map[string]string{}
	for key, value := range inherited {
		if !slices.Contains(notInherited, key) && !strings.HasPrefix(key, "os_glance") {
			properties[key] = value
		}
	}
	maps.Copy(properties, map[string]string{
		typeProperty: "snapshot", serverProperty: server.ID, "base_image_ref": server.Image.ID,
		"user_id": req.Caller.UserID, "owner_id": server.ProjectID,
		"image_location": "snapshot", "image_state": "available",
	})
	// An adopted guest may have UEFI although no image says so.
	hardware, err := serverdb.HardwareOf(req.Tx, *server)
	if err != nil {
		return err
	} else if hardware[server.ID].UEFI {
		properties["hw_firmware_type"] = "uefi"
	}
	maps.Copy(properties, spec.Properties)
	return images.BeginSaving(req.Tx, &catalogdb.Image{
		ID: spec.ID, Name: spec.Name, ProjectID: server.ProjectID, Protected: spec.Protected, Properties: properties,
		MinRAMMiB: server.Image.MinRAMMiB, MinDiskGiB: max(server.Image.MinDiskGiB, server.Flavor.LocalRootGiB()),
	})
}

// Source names a disk of a copy on a host.
type Source struct {
	Host string `json:"host"`
	Copy string `json:"copy"`
	Disk string `json:"disk"`
}

// Saver has agents upload disks.
type Saver struct {
	DB     *db.DB
	Agents *agents.Client
}

// Save is the step's one task on the host: it has the disk uploaded as the image's file. It fails with
// images.ErrDeleted as soon as the image is deleted. Follow it with images.Activate, and undo it with Abort and
// images.Discard.
func (s Saver) Save(ctx context.Context, step agents.Step, from Source, imageID string) error {
	image, err := images.Saved(s.DB.Read(ctx), imageID)
	if err != nil || image.Status == images.Active {
		return err
	}
	watched, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		for backoff.Sleep(watched, deletionCheck) == nil {
			if _, err := images.Saved(s.DB.Read(ctx), imageID); errors.Is(err, images.ErrDeleted) {
				cancel()
			}
		}
	})
	args := wire.UploadImageArgs{
		CopyRef: wire.CopyRef{Copy: from.Copy}, Disk: from.Disk, ImageID: imageID, Grant: images.GrantUpload(image),
		Quiesce: demand.RequiresQuiesce(image.Properties),
	}
	sent, taskErr := agents.RunTask(watched, s.Agents, step, from.Host, wire.UploadImage, args, agents.UntilStalled(0))
	image, err = images.Saved(s.DB.Read(ctx), imageID)
	if err := cmp.Or(err, taskErr); err != nil {
		return err
	} else if image.SHA256 == "" || image.SHA256 != sent.SHA256 {
		return fault.New(fault.Internal, "the image's file is not the one that the host sent")
	}
	return nil
}

// Abort stops a Save that may still be running, and has its file deleted from the host. A failure is tolerated,
// since it harms no guest, and the doctor finds the file.
func (s Saver) Abort(ctx context.Context, step agents.Step, from Source) error {
	ref := wire.CopyRef{Copy: from.Copy}
	_, err := agents.RunTask(ctx, s.Agents, step, from.Host, wire.AbortUpload, ref, agents.UntilStalled(0))
	return runner.Tolerate(err)
}
