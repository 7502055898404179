package volume

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

func (a *api) volumeActions() map[string]action {
	return map[string]action{
		"os-attach":               actionOf(rest.Member, a.attach),
		"os-detach":               actionOf(rest.Member, a.detach(false)),
		"os-force_detach":         actionOf(rest.Admin, a.detach(true)),
		"os-reserve":              actionOf(rest.Member, a.mark(volumes.Reserve)),
		"os-unreserve":            actionOf(rest.Member, a.mark(volumes.Unreserve)),
		"os-extend":               actionOf(rest.Member, a.extend),
		"os-retype":               actionOf(rest.Member, a.retype),
		"os-migrate_volume":       actionOf(rest.Admin, a.migrate),
		"os-volume_upload_image":  actionOf(rest.Member, a.upload),
		"os-set_bootable":         actionOf(rest.Member, a.setBootable),
		"os-update_readonly_flag": actionOf(rest.Member, a.setReadOnly),
		"os-set_image_metadata":   actionOf(rest.Member, a.setImageMetadata),
		"os-unset_image_metadata": actionOf(rest.Member, a.unsetImageMetadata),
		"os-show_image_metadata":  actionOf(rest.Member, a.showImageMetadata),
		"os-reset_status":         actionOf(rest.Admin, a.resetVolume),
		"os-force_delete":         actionOf(rest.Admin, a.forceDelete(wire.RemoveVolume)),
	}
}

type noArgs = struct{}

type attachArgs struct {
	ServerID   string          `json:"instance_uuid" is:"required,min=1,max=36"`
	Mountpoint *string         `json:"mountpoint" is:"max=64"`
	Mode       string          `json:"mode" enum:"rw ro"`
	HostName   json.RawMessage `json:"host_name" lacks:"attaching a volume to a host"`
}

// attach really gives the server the disk, whereas Cinder's os-attach only records that somebody else has.
func (a *api) attach(r *rest.Request, args attachArgs) (rest.Reply, error) {
	volume, err := a.volume(r)
	if err != nil {
		return rest.Reply{}, err
	} else if args.Mode != "" && (args.Mode == "ro") != volume.ReadOnly {
		return rest.Reply{}, rest.Invalid("os-attach.mode", "it must agree with the volume's read-only flag")
	}
	return accepted, ask(a, r, wire.AddAttachment, wire.AttachRequest{
		ServerRequest: wire.ServerRequest{Caller: r.Caller, ServerID: args.ServerID},
		VolumeID:      volume.ID, Device: rest.OrEmpty(args.Mountpoint),
	})
}

type detachArgs struct {
	AttachmentID *string `json:"attachment_id"`
	// A connector says where the volume is attached, which Ferry knows.
	Connector map[string]json.RawMessage `json:"connector"`
}

// detach accepts a volume that is detached already, as Cinder does.
func (a *api) detach(force bool) func(*rest.Request, detachArgs) (rest.Reply, error) {
	return func(r *rest.Request, args detachArgs) (rest.Reply, error) {
		volume, err := a.volume(r)
		if wanted := rest.OrEmpty(args.AttachmentID); err == nil && wanted != "" && wanted != volume.AttachmentID {
			err = fault.New(fault.NotFound, "Volume %s has no attachment %s.", volume.ID, wanted)
		}
		if err != nil || volume.ServerID == "" {
			return accepted, err
		}
		return accepted, ask(a, r, wire.RemoveAttachment, wire.DetachRequest{
			ServerRequest: wire.ServerRequest{Caller: r.Caller, ServerID: volume.ServerID},
			VolumeID:      volume.ID, Force: force,
		})
	}
}

func (a *api) mark(
	change func(context.Context, *db.DB, cloud.Caller, string) error,
) func(*rest.Request, noArgs) (rest.Reply, error) {
	return func(r *rest.Request, _ noArgs) (rest.Reply, error) {
		return accepted, change(r.Context(), a.db, r.Caller, r.Var("id"))
	}
}

type extendArgs struct {
	Size rest.Int `json:"new_size" is:"required,min=1,max=65536"`
}

func (a *api) extend(r *rest.Request, args extendArgs) (rest.Reply, error) {
	return accepted, ask(a, r, wire.ExtendVolume,
		wire.ExtendRequest{VolumeRequest: subject(r), SizeGiB: int64(args.Size), Attached: r.Version >= 42})
}

type retypeArgs struct {
	Type   string  `json:"new_type" is:"required,min=1,max=255"`
	Policy *string `json:"migration_policy"`
}

func (a *api) retype(r *rest.Request, args retypeArgs) (rest.Reply, error) {
	policy := cmp.Or(rest.OrEmpty(args.Policy), "never")
	if policy != "never" && policy != "on-demand" {
		return rest.Reply{}, rest.Invalid("os-retype.migration_policy", "it must be never or on-demand")
	}
	return accepted, ask(a, r, wire.RetypeVolume,
		wire.RetypeRequest{VolumeRequest: subject(r), Type: args.Type, MayMove: policy == "on-demand"})
}

type migrateArgs struct {
	Host string `json:"host" is:"required,min=1,max=255"`
	// A move always copies between hosts, and always holds the volume.
	HostCopy rest.Bool       `json:"force_host_copy"`
	Lock     rest.Bool       `json:"lock_volume"`
	Cluster  json.RawMessage `json:"cluster" lacks:"clusters of volume services"`
}

func (a *api) migrate(r *rest.Request, args migrateArgs) (rest.Reply, error) {
	host, backend, _ := strings.Cut(args.Host, "@")
	if host == "" || !slices.Contains([]string{"", "local", "local#local"}, backend) {
		return rest.Reply{}, rest.Invalid("os-migrate_volume.host",
			"it must be HOST or HOST@local#local; a retype changes the backend")
	}
	return accepted, ask(a, r, wire.MoveVolume, wire.MoveVolumeRequest{VolumeRequest: subject(r), Host: host})
}

type uploadArgs struct {
	Name       string          `json:"image_name" is:"required,min=1,max=255"`
	Force      rest.Bool       `json:"force"`
	Format     *string         `json:"disk_format"`
	Container  *string         `json:"container_format"`
	Visibility *string         `json:"visibility"`
	Protected  json.RawMessage `json:"protected" lacks:"protecting an image before it is made; do that afterwards"`
}

func (u uploadArgs) check(format cloud.DiskFormat) error {
	switch {
	case format != cloud.Raw && format != cloud.Qcow2:
		return rest.Invalid("disk_format", "it must be raw or qcow2")
	case cmp.Or(rest.OrEmpty(u.Container), "bare") != "bare":
		return rest.Invalid("container_format", "it must be bare")
	case cmp.Or(rest.OrEmpty(u.Visibility), "private") != "private":
		return rest.Invalid("visibility", "the image is made private; change that afterwards")
	}
	return cloud.CheckText("image_name", u.Name, cloud.MaxNameLength)
}

func (a *api) upload(r *rest.Request, args uploadArgs) (rest.Reply, error) {
	if _, external := a.images.(*images.Glance); external {
		return rest.Reply{}, lacks(fault.Invalid, "saving images to an outside Glance")
	}
	message := wire.VolumeImageRequest{
		VolumeRequest: subject(r), ImageID: uuid.NewString(), Name: args.Name, Force: bool(args.Force),
		Format: cmp.Or(cloud.DiskFormat(rest.OrEmpty(args.Format)), cloud.Raw),
	}
	volume, err := a.volume(r)
	if err := cmp.Or(err, args.check(message.Format)); err != nil {
		return rest.Reply{}, err
	}
	volumeType, err := volumes.GetType(a.read(r), cloud.Caller{Roles: []string{cloud.RoleAdmin}}, volume.TypeID)
	if err == nil {
		err = ask(a, r, wire.SaveVolumeImage, message)
	}
	return rest.OK("os-volume_upload_image", struct {
		ID          string                `json:"id"`
		Status      cloud.VolumeStatus    `json:"status"`
		Size        int64                 `json:"size"`
		Description *string               `json:"display_description"`
		UpdatedAt   string                `json:"updated_at"`
		Type        typeView              `json:"volume_type"`
		ImageID     string                `json:"image_id"`
		ImageName   string                `json:"image_name"`
		Format      cloud.DiskFormat      `json:"disk_format"`
		Container   string                `json:"container_format"`
		Visibility  nova.Optional[string] `json:"visibility,omitzero"`
		Protected   nova.Optional[bool]   `json:"protected,omitzero"`
	}{
		volume.ID, cloud.VolumeUploading, volume.SizeGiB, volume.Description, rest.Microseconds(volume.UpdatedAt),
		viewType(r, &volumeType), message.ImageID, args.Name, message.Format, "bare",
		nova.When(r.Version >= 1, "private"), nova.When(r.Version >= 1, false),
	}).WithStatus(http.StatusAccepted), err
}

func (a *api) editVolume(r *rest.Request, column string, change func(*volumedb.Stored) error) (volumedb.Stored, error) {
	return volumes.Volumes.Edit(r.Context(), a.db, r.Caller, r.Var("id"), change, column)
}

type bootableArgs struct {
	Bootable rest.Bool `json:"bootable" is:"required"`
}

func (a *api) setBootable(r *rest.Request, args bootableArgs) (rest.Reply, error) {
	_, err := a.editVolume(r, "bootable", func(v *volumedb.Stored) error {
		v.Bootable = bool(args.Bootable)
		return nil
	})
	return rest.Empty(http.StatusOK), err
}

type readOnlyArgs struct {
	ReadOnly rest.Bool `json:"readonly" is:"required"`
}

func (a *api) setReadOnly(r *rest.Request, args readOnlyArgs) (rest.Reply, error) {
	return accepted, volumes.SetReadOnly(r.Context(), a.db, r.Caller, r.Var("id"), bool(args.ReadOnly))
}

// volumeStatuses are the labels that an administrator may set.
var volumeStatuses = []cloud.VolumeStatus{
	cloud.VolumeAvailable, cloud.VolumeInUse, cloud.VolumeError, cloud.VolumeCreating, cloud.VolumeReserved,
	cloud.VolumeAttaching, cloud.VolumeDetaching, cloud.VolumeMaintenance, cloud.VolumeDeleting,
	cloud.VolumeErrorDeleting, cloud.VolumeErrorExtending,
}

type resetArgs struct {
	Status       cloud.VolumeStatus `json:"status"`
	AttachStatus string             `json:"attach_status" enum:"attached detached"`
	Migration    *string            `json:"migration_status"`
}

func (a *api) resetVolume(r *rest.Request, args resetArgs) (rest.Reply, error) {
	volume, err := a.volume(r)
	switch {
	case err != nil:
	case args.AttachStatus != "" && (args.AttachStatus == "attached") != (volume.ServerID != ""):
		err = rest.Invalid("os-reset_status.attach_status",
			"a reset never changes an attachment; use os-attach, os-detach or os-force_detach")
	case !strings.EqualFold(cmp.Or(rest.OrEmpty(args.Migration), "none"), "none"):
		err = rest.Invalid("os-reset_status.migration_status", "it is always none")
	case args.Status != "" || args == resetArgs{}:
		err = a.reset(r, volumes.Volumes, args.Status, volumeStatuses)
	}
	return accepted, err
}

func (a *api) reset(r *rest.Request, kind volumes.Kind, status cloud.VolumeStatus, known []cloud.VolumeStatus) error {
	status = cloud.VolumeStatus(strings.ToLower(string(status)))
	if !slices.Contains(known, status) {
		return rest.Invalid("os-reset_status.status", "it must be one of "+strings.Trim(fmt.Sprint(known), "[]"))
	}
	_, err := kind.Edit(r.Context(), a.db, r.Caller, r.Var("id"),
		func(s *volumedb.Stored) error { return volumes.Relabel(s, status) }, "status")
	return err
}

func (a *api) forceDelete(
	method wire.Method[wire.RemoveVolumeRequest, wire.None],
) func(*rest.Request, noArgs) (rest.Reply, error) {
	return func(r *rest.Request, _ noArgs) (rest.Reply, error) {
		return accepted, ask(a, r, method, wire.RemoveVolumeRequest{VolumeRequest: subject(r), Force: true})
	}
}
