package volume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// SaveImage admits the making of an image of a volume, which belongs to the caller's project.
func (s *Service) SaveImage(ctx context.Context, r wire.VolumeImageRequest) error {
	const verb = "make an image of"
	return s.admit(ctx, r.VolumeRequest, byID(r.Caller, r.ID), isAttached, func(req *request) error {
		tx, v := req.tx, req.volume
		if err := requireReadable(v, verb); err != nil {
			return err
		} else if v.ServerID != "" && !r.Force {
			return refuse(fault.Invalid, v, verb, "it is attached, and the request does not force it")
		} else if r.Format != cloud.Raw && r.Format != cloud.Qcow2 {
			return refuse(fault.Invalid, v, verb, "the format must be raw or qcow2, and not %q", r.Format)
		}
		initial, err := state{Host: v.Host, ImageID: r.ImageID, Format: r.Format}, req.requireServer(operation.UploadVolume)
		if v.InServer() {
			initial.Host, initial.Copy = req.onServer.Server.Host, req.onServer.Server.Copy
		} else if err == nil && !v.IsLocal() {
			initial.Host, err = RBDHost(tx, "")
		}
		if err := cmp.Or(err, RequireHost(tx, v, verb, initial.Host)); err != nil {
			return err
		}
		image := imageOf(v, r)
		if err := images.BeginSaving(tx, &image); err != nil {
			return err
		}
		image.DiskFormat = r.Format
		return cmp.Or(db.Update(tx, &image, "disk_format"),
			s.start(req, s.upload, operation.UploadVolume, v, cloud.VolumeUploading, initial))
	})
}

// imageOf gives the new image the properties of the one that the volume came from, except those about its file.
func imageOf(v *volumedb.Volume, r wire.VolumeImageRequest) catalogdb.Image {
	image := catalogdb.Image{ID: r.ImageID, Name: r.Name, ProjectID: r.Caller.ProjectID, Properties: map[string]string{}}
	for key, value := range v.ImageMetadata {
		if !slices.Contains(imageKeys, key) && !strings.HasPrefix(key, "os_glance") &&
			!strings.HasPrefix(key, "img_signature") {
			image.Properties[key] = value
		}
	}
	// The owner can edit these, and text that is no number asks for nothing.
	image.MinDiskGiB, _ = strconv.ParseInt(v.ImageMetadata["min_disk"], 10, 32)
	image.MinRAMMiB, _ = strconv.ParseInt(v.ImageMetadata["min_ram"], 10, 32)
	return image
}

func (s *Service) uploadWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind: operation.UploadVolume.Kind,
		Steps: []runner.Step[state]{
			{Name: operation.StepUploadVolume, Host: (*state).host, Do: s.sendImage, Undo: s.abortImage},
		},
		Done: done(func(tx *gorm.DB, run *run, _ *serverdb.Server, v *volumedb.Volume) error {
			_, err := images.Activate(tx, run.State.ImageID)
			if errors.Is(err, images.ErrDeleted) {
				return s.Release(tx, v, images.ErrDeleted)
			}
			return cmp.Or(err, s.Release(tx, v, nil))
		}),
		Undone: undone(func(tx *gorm.DB, run *run, _ *serverdb.Server, v *volumedb.Volume) error {
			return cmp.Or(images.Discard(tx, run.State.ImageID), s.Release(tx, v, causeOf(run)))
		}),
	}
}

func (s *Service) sendImage(ctx context.Context, run *run) error {
	read, at := s.DB.Read(ctx), &run.State
	v, findErr := volumedb.Find(read, at.ID)
	image, err := images.Saved(read, at.ImageID)
	if err := cmp.Or(findErr, err); err != nil {
		return err
	}
	var sent wire.UploadImageResult
	if grant := images.GrantUpload(image); v.InServer() {
		sent, err = agents.RunTask(ctx, s.agents, run, at.Host, wire.UploadImage, wire.UploadImageArgs{
			CopyRef: at.copyRef(), Disk: v.Disk, ImageID: image.ID, Grant: grant, Raw: at.Format == cloud.Raw,
		}, agents.UntilStalled(0))
	} else {
		sent, err = agents.RunTask(ctx, s.agents, Step(run, &v), at.Host, wire.UploadVolume,
			wire.UploadVolumeArgs{Volume: RefOf(&v), ImageID: image.ID, Grant: grant, Format: at.Format},
			agents.UntilSilent())
	}
	image, savedErr := images.Saved(read, at.ImageID)
	if err := cmp.Or(savedErr, err); err != nil {
		return err
	} else if image.SHA256 == "" || image.SHA256 != sent.SHA256 {
		return fault.New(fault.Internal, "the image's file is not the one that the host sent")
	}
	return nil
}

// abortImage has the server's host delete its file. A failure harms no guest, and the doctor finds the file.
func (s *Service) abortImage(ctx context.Context, run *run) (err error) {
	if at := &run.State; at.Copy != "" {
		_, err = agents.RunTask(ctx, s.agents, run, at.Host, wire.AbortUpload, at.copyRef(), agents.UntilStalled(0))
	}
	return runner.Tolerate(err)
}
