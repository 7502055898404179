package volume

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

func (a *api) volumeRoutes() []rest.Route {
	return append(a.metadataRoutes("/volumes", volumes.Volumes),
		rest.Get("/volumes", rest.Reader, a.listVolumes),
		rest.Get("/volumes/detail", rest.Reader, a.listVolumeDetails),
		rest.Get("/volumes/summary", rest.Reader, from(12, a.summariseVolumes)),
		rest.Post("/volumes", rest.Member, a.createVolume),
		rest.Get("/volumes/{id}", rest.Reader, a.showVolume),
		rest.Put("/volumes/{id}", rest.Member, a.updateVolume),
		rest.Delete("/volumes/{id}", rest.Member, a.deleteVolume),
		rest.Post("/volumes/{id}/action", rest.Member, dispatch(a.volumeActions())),
	)
}

type volumeSummary struct {
	ID    string      `json:"id"`
	Name  *string     `json:"name"`
	Links []rest.Link `json:"links"`
}

type volumeView struct {
	volumeSummary
	Description *string            `json:"description"`
	Status      cloud.VolumeStatus `json:"status"`
	Size        int64              `json:"size"`
	Zone        string             `json:"availability_zone"`
	Type        string             `json:"volume_type"`
	UserID      string             `json:"user_id"`
	Metadata    map[string]string  `json:"metadata"`
	Attachments []attachmentView   `json:"attachments"`
	Bootable    string             `json:"bootable"`
	SnapshotID  *string            `json:"snapshot_id"`
	SourceID    *string            `json:"source_volid"`
	CreatedAt   string             `json:"created_at"`
	UpdatedAt   string             `json:"updated_at"`

	Encrypted   bool                   `json:"encrypted"`
	Multiattach bool                   `json:"multiattach"`
	Replication *string                `json:"replication_status"`
	Consistency *string                `json:"consistencygroup_id"`
	GroupID     nova.Optional[*string] `json:"group_id,omitzero"`
	Migration   nova.Optional[*string] `json:"migration_status,omitzero"`
	ProviderID  nova.Optional[*string] `json:"provider_id,omitzero"`
	*volumeExtensions
}

// volumeExtensions are left out of the replies to a create and an update.
type volumeExtensions struct {
	ProjectID     string                 `json:"os-vol-tenant-attr:tenant_id"`
	ImageMetadata map[string]string      `json:"volume_image_metadata,omitempty"`
	Host          nova.Optional[*string] `json:"os-vol-host-attr:host,omitzero"`
	Migration     nova.Optional[*string] `json:"os-vol-mig-status-attr:migstat,omitzero"`
	NameID        nova.Optional[*string] `json:"os-vol-mig-status-attr:name_id,omitzero"`
}

type attachmentView struct {
	ID           string  `json:"id"`
	AttachmentID string  `json:"attachment_id"`
	VolumeID     string  `json:"volume_id"`
	ServerID     string  `json:"server_id"`
	HostName     *string `json:"host_name"`
	Device       string  `json:"device"`
	AttachedAt   *string `json:"attached_at"`
}

func summariseVolume(r *rest.Request, v *volumedb.Volume) volumeSummary {
	return volumeSummary{v.ID, v.Name, links(r, "volumes", v.ID)}
}

// hostOf names where a volume lies in Cinder's form, HOST@BACKEND#POOL.
func hostOf(v *volumedb.Volume, host string) *string {
	if pool, _, inCeph := strings.Cut(v.Image, "/"); inCeph && v.Backend == cloud.RBDBackend {
		return new("ceph@rbd#" + pool)
	} else if host == "" {
		return nil
	}
	return new(host + "@local#local")
}

func viewVolume(r *rest.Request, v *volumedb.Volume, typeName, host string) volumeView {
	admin := r.Caller.Admin()
	view := volumeView{
		volumeSummary: summariseVolume(r, v), Description: v.Description, Status: v.Status, Size: v.SizeGiB,
		Zone: v.Zone, Type: cmp.Or(typeName, v.TypeID), UserID: v.UserID, Metadata: nova.Object(v.Metadata),
		Attachments: []attachmentView{}, Bootable: strconv.FormatBool(v.Bootable),
		SnapshotID: nova.Nullable(v.SnapshotID), SourceID: nova.Nullable(v.SourceID),
		CreatedAt: rest.Microseconds(v.CreatedAt), UpdatedAt: rest.Microseconds(v.UpdatedAt),
		GroupID:    nova.When(r.Version >= 13, nova.Null),
		Migration:  nova.When(admin, nova.Null),
		ProviderID: nova.When(admin && r.Version >= 21, nova.Null),
		volumeExtensions: &volumeExtensions{
			ProjectID: v.ProjectID, ImageMetadata: v.ImageMetadata, Host: nova.When(admin, hostOf(v, host)),
			Migration: nova.When(admin, nova.Null), NameID: nova.When(admin, nova.Null),
		},
	}
	if v.ReadOnly {
		view.Metadata = volumes.With(v.Metadata, map[string]string{volumes.ReadOnlyKey: "True"})
	}
	if v.AttachedAt != nil {
		view.Attachments = []attachmentView{
			{v.ID, v.AttachmentID, v.ID, v.ServerID, nova.Nullable(host), v.Device, nova.NullableTime(v.AttachedAt)},
		}
	}
	return view
}

func (a *api) viewVolumes(r *rest.Request, found []volumedb.Volume) ([]volumeView, error) {
	types, err := volumes.TypeNames(a.read(r))
	var hosts map[string]string
	if err == nil && r.Caller.Admin() {
		hosts, err = volumes.Hosts(a.read(r), found)
	}
	return rest.Map(found, func(v *volumedb.Volume) volumeView {
		return viewVolume(r, v, types[v.TypeID], hosts[v.ID])
	}), err
}

func (a *api) viewOneVolume(r *rest.Request, id string) (volumeView, error) {
	volume, err := volumes.Get(a.read(r), r.Caller, id)
	if err != nil {
		return volumeView{}, err
	}
	views, err := a.viewVolumes(r, []volumedb.Volume{volume})
	return views[0], err
}

func (a *api) volume(r *rest.Request) (volumedb.Volume, error) {
	return volumes.Get(a.read(r), r.Caller, r.Var("id"))
}

func (a *api) showVolume(r *rest.Request) (rest.Reply, error) {
	view, err := a.viewOneVolume(r, r.Var("id"))
	return rest.OK("volume", view), err
}

var volumeList = listing[volumedb.Volume]{
	key: "volumes", kind: volumes.Volumes, read: volumes.List,
	sorts:   map[string]string{"availability_zone": "zone", "bootable": "bootable"},
	columns: map[string]string{"volume_type_id": "type_id", "snapshot_id": "snapshot_id", "source_volid": "source_id"},
	stored:  func(v *volumedb.Volume) *volumedb.Stored { return &v.Stored },
}

func (a *api) listVolumes(r *rest.Request) (rest.Reply, error) {
	return serveList(a, r, volumeList, func(found []volumedb.Volume) ([]volumeSummary, error) {
		return rest.Map(found, func(v *volumedb.Volume) volumeSummary { return summariseVolume(r, v) }), nil
	})
}

func (a *api) listVolumeDetails(r *rest.Request) (rest.Reply, error) {
	return serveList(a, r, volumeList, func(found []volumedb.Volume) ([]volumeView, error) {
		return a.viewVolumes(r, found)
	})
}

func (a *api) summariseVolumes(r *rest.Request) (rest.Reply, error) {
	project, err := listedProject(r)
	if err := cmp.Or(err, r.OnlyQuery("all_tenants", "project_id"), r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	var summary struct {
		Count    int64                              `json:"total_count"`
		Size     int64                              `json:"total_size"`
		Metadata nova.Optional[map[string][]string] `json:"metadata,omitzero"`
	}
	values := map[string][]string{}
	err = volumes.Each(a.read(r), r.Caller, project, func(v *volumedb.Volume) {
		summary.Count, summary.Size = summary.Count+1, summary.Size+v.SizeGiB
		for key, value := range v.Metadata {
			if at, has := slices.BinarySearch(values[key], value); !has {
				values[key] = slices.Insert(values[key], at, value)
			}
		}
	})
	summary.Metadata = nova.When(r.Version >= 36, values)
	return rest.OK("volume-summary", summary), err
}

// labels are what a volume and a snapshot are called. Cinder still takes the keys of its first version.
type labels struct {
	Name               nova.Optional[*string] `json:"name"`
	DisplayName        nova.Optional[*string] `json:"display_name"`
	Description        nova.Optional[*string] `json:"description"`
	DisplayDescription nova.Optional[*string] `json:"display_description"`
}

func (l labels) applyTo(name, description **string) {
	if given := cmp.Or(l.Name, l.DisplayName); given.Present {
		*name = given.Value
	}
	if given := cmp.Or(l.Description, l.DisplayDescription); given.Present {
		*description = given.Value
	}
}

type hints struct {
	Near string `json:"local_to_instance" is:"max=36"`
}

type createRequest struct {
	Volume struct {
		labels
		Metadata   map[string]string `json:"metadata"`
		Size       *rest.Int         `json:"size" is:"min=1,max=65536"`
		Type       *string           `json:"volume_type" is:"max=255"`
		Zone       *string           `json:"availability_zone" is:"max=255"`
		ImageRef   *string           `json:"imageRef" is:"max=1024"`
		ImageID    *string           `json:"image_id" is:"max=1024"`
		SnapshotID *string           `json:"snapshot_id" is:"max=255"`
		SourceID   *string           `json:"source_volid" is:"max=255"`
		// Some clients put the hints here.
		Hints *hints `json:"OS-SCH-HNT:scheduler_hints"`

		Multiattach json.RawMessage `json:"multiattach" lacks:"multi-attach"`
		Consistency json.RawMessage `json:"consistencygroup_id" lacks:"groups of volumes"`
		GroupID     json.RawMessage `json:"group_id" lacks:"groups of volumes"`
		BackupID    json.RawMessage `json:"backup_id" lacks:"backups of single volumes"`
		Replica     json.RawMessage `json:"source_replica" lacks:"replication of volumes"`
		// Older clients send these with the values that a new volume has anyway.
		Status       *string         `json:"status" enum:"creating"`
		AttachStatus *string         `json:"attach_status" enum:"detached"`
		UserID       json.RawMessage `json:"user_id" lacks:"making a volume for another user"`
		ProjectID    json.RawMessage `json:"project_id" lacks:"making a volume for another project"`
	} `json:"volume" is:"required"`
	Hints *hints `json:"OS-SCH-HNT:scheduler_hints"`
}

func (a *api) createVolume(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[createRequest](r)
	if err != nil {
		return rest.Reply{}, err
	}
	v := body.Volume
	message := wire.NewVolume{
		VolumeRequest: wire.VolumeRequest{Caller: r.Caller, ID: uuid.NewString()},
		Metadata:      v.Metadata,
		SizeGiB:       int64(*cmp.Or(v.Size, new(rest.Int))),
		Type:          rest.OrEmpty(v.Type),
		Zone:          rest.OrEmpty(v.Zone),
		SnapshotID: rest.OrEmpty(
			v.SnapshotID,
		),
		SourceID: rest.OrEmpty(v.SourceID),
		Near:     cmp.Or(body.Hints, v.Hints, &hints{}).Near,
	}
	v.applyTo(&message.Name, &message.Description)
	err = volumes.CheckLabels(message.Name, message.Description, message.Metadata)
	if image := cmp.Or(rest.OrEmpty(v.ImageRef), rest.OrEmpty(v.ImageID)); err == nil && image != "" {
		message.Image, err = a.images.Resolve(r.Context(), r.Caller, r.Token(), nova.IDOf(image))
	}
	if err == nil {
		err = ask(a, r, wire.AddVolume, message)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(message.ID)
	view, err := a.viewOneVolume(r, message.ID)
	view.volumeExtensions = nil
	return rest.OK("volume", view).WithStatus(http.StatusAccepted), err
}

// relabel applies an update's names, and its metadata unless that is nil.
func (a *api) relabel(r *rest.Request, kind volumes.Kind, l labels, metadata map[string]string) error {
	_, err := kind.Edit(r.Context(), a.db, r.Caller, r.Var("id"), func(s *volumedb.Stored) error {
		l.applyTo(&s.Name, &s.Description)
		if metadata != nil {
			s.Metadata = metadata
		}
		return volumes.CheckLabels(s.Name, s.Description, metadata)
	}, "name", "description", "metadata")
	return err
}

func (a *api) updateVolume(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Volume struct {
			labels
			Metadata map[string]string `json:"metadata"`
		} `json:"volume" is:"required"`
	}](r)
	if err == nil {
		err = a.relabel(r, volumes.Volumes, body.Volume.labels, body.Volume.Metadata)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	view, err := a.viewOneVolume(r, r.Var("id"))
	view.volumeExtensions = nil
	return rest.OK("volume", view), err
}

func (a *api) deleteVolume(r *rest.Request) (rest.Reply, error) {
	cascade, cascadeErr := r.QueryBool("cascade")
	force, err := r.QueryBool("force")
	if force {
		err = r.Require(rest.Admin)
	}
	if err := cmp.Or(cascadeErr, err, r.OnlyQuery("cascade", "force")); err != nil {
		return rest.Reply{}, err
	}
	return accepted,
		ask(a, r, wire.RemoveVolume, wire.RemoveVolumeRequest{VolumeRequest: subject(r), Cascade: cascade, Force: force})
}
