package serverapi

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

func (a *api) addAttachments(add nova.AddRouteFunc) {
	const path = "/servers/{id}/os-volume_attachments"
	add(rest.Get, path, rest.Reader, a.listAttachments)
	add(rest.Post, path, rest.Member, a.attachVolume)
	add(rest.Get, path+"/{volume}", rest.Reader, a.showAttachment)
	add(rest.Put, path+"/{volume}", rest.Member, a.updateAttachment)
	add(rest.Delete, path+"/{volume}", rest.Member, a.detachVolume)
}

// attachedVolume is a volume in a server's view.
type attachedVolume struct {
	ID                  string              `json:"id"`
	DeleteOnTermination nova.Optional[bool] `json:"delete_on_termination,omitzero"`
}

// addVolumes puts their volumes into the views of servers, with one statement for them all.
func (a *api) addVolumes(r *nova.Request, views ...serverView) error {
	byServer, err := volumes.OfServers(a.DB.Read(r.Context()),
		rest.Map(views, func(v *serverView) string { return v.ID })...)
	for _, view := range views {
		view.Volumes = rest.Map(byServer[view.ID], func(v *volumedb.Volume) attachedVolume {
			if v.Disk == vm.RootDisk && view.bootView != nil {
				view.RootDevice = v.Device
			}
			return attachedVolume{v.ID, nova.When(r.Version >= 3, v.DeleteOnTermination)}
		})
	}
	return err
}

type attachmentView struct {
	ID                  nova.Optional[string]  `json:"id,omitzero"`
	ServerID            string                 `json:"serverId"`
	VolumeID            string                 `json:"volumeId"`
	Device              string                 `json:"device"`
	Tag                 nova.Optional[*string] `json:"tag,omitzero"`
	DeleteOnTermination nova.Optional[bool]    `json:"delete_on_termination,omitzero"`
	AttachmentID        nova.Optional[string]  `json:"attachment_id,omitzero"`
	MappingID           nova.Optional[string]  `json:"bdm_uuid,omitzero"`
}

// viewAttachment keeps the keys of 2.88 in the reply to an attach, as Nova does.
func viewAttachment(r *nova.Request, v *volumedb.Volume) attachmentView {
	ownIDs := r.Version >= 89 && r.Method == http.MethodGet
	return attachmentView{
		ID: nova.When(!ownIDs, v.ID), ServerID: v.ServerID, VolumeID: v.ID, Device: v.Device,
		Tag:                 nova.When(r.Version >= 70, nova.Nullable(v.Tag)),
		DeleteOnTermination: nova.When(r.Version >= 79, v.DeleteOnTermination),
		AttachmentID:        nova.When(ownIDs, v.AttachmentID), MappingID: nova.When(ownIDs, v.AttachmentID),
	}
}

func (a *api) attachments(r *nova.Request) ([]volumedb.Volume, error) {
	server, err := a.server(r)
	if err != nil {
		return nil, err
	}
	byServer, err := volumes.OfServers(a.DB.Read(r.Context()), server.ID)
	return byServer[server.ID], err
}

func (a *api) attachment(r *nova.Request, volumeID string) (volumedb.Volume, error) {
	attached, err := a.attachments(r)
	if at := slices.IndexFunc(attached, func(v volumedb.Volume) bool { return v.ID == volumeID }); at >= 0 {
		return attached[at], nil
	}
	return volumedb.Volume{}, cmp.Or(err, volumes.NotAttached(r.Var("id"), volumeID))
}

func (a *api) listAttachments(r *nova.Request) (rest.Reply, error) {
	attached, err := a.attachments(r)
	page, pageErr := r.Page()
	offset, offsetErr := r.QueryCount("offset")
	attached = attached[min(offset, int64(len(attached))):]
	views := rest.Map(attached[:min(page.Limit, len(attached))],
		func(v *volumedb.Volume) attachmentView { return viewAttachment(r, v) })
	return rest.OK("volumeAttachments", views), cmp.Or(err, pageErr, offsetErr, r.OnlyQuery("limit", "offset"))
}

func (a *api) showAttachment(r *nova.Request) (rest.Reply, error) {
	volume, err := a.attachment(r, r.Var("volume"))
	return rest.OK("volumeAttachment", viewAttachment(r, &volume)), err
}

func (a *api) attachVolume(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Attachment struct {
			VolumeID            string    `json:"volumeId" is:"required,min=1,max=36"`
			Device              *string   `json:"device" is:"max=64"`
			Tag                 string    `json:"tag" from:"49" is:"min=1,max=60"`
			DeleteOnTermination rest.Bool `json:"delete_on_termination" from:"79"`
		} `json:"volumeAttachment" is:"required"`
	}](r.Request)
	asked := body.Attachment
	if err == nil && strings.ContainsAny(asked.Tag, ",/") {
		err = rest.Invalid("volumeAttachment.tag", "it must hold no comma and no slash")
	}
	message := wire.AttachRequest{
		ServerRequest: serverRequest(r), VolumeID: asked.VolumeID, Device: *cmp.Or(asked.Device, new("")),
		Tag: asked.Tag, DeleteOnTermination: bool(asked.DeleteOnTermination),
	}
	if err = cmp.Or(err, cloud.CheckText("tag", asked.Tag, cloud.MaxNameLength)); err == nil {
		err = nova.CallConductor(a.Base, r, wire.AddAttachment, message)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	volume, err := volumes.Get(a.DB.Read(r.Context()), r.Caller, asked.VolumeID)
	if err == nil && volume.ServerID != r.Var("id") && volume.Fault != nil {
		// The attach has failed already, so the reason is better than an attachment that will never show.
		err = &fault.Error{Kind: fault.Conflict, Message: volume.Fault.Message, Detail: volume.Fault.Detail}
	}
	return rest.OK("volumeAttachment", viewAttachment(r, &volume)), err
}

func (a *api) updateAttachment(r *nova.Request) (rest.Reply, error) {
	volume, volumeErr := a.attachment(r, r.Var("volume"))
	body, err := rest.Decode[struct {
		Attachment struct {
			VolumeID            string     `json:"volumeId" is:"required"`
			DeleteOnTermination *rest.Bool `json:"delete_on_termination" from:"85"`
			// A client may send back what it has read, but not change these.
			ID       string  `json:"id" from:"85"`
			ServerID string  `json:"serverId" from:"85"`
			Device   *string `json:"device" from:"85"`
			Tag      *string `json:"tag" from:"85"`
		} `json:"volumeAttachment" is:"required"`
	}](r.Request)
	asked := body.Attachment
	switch err = cmp.Or(volumeErr, err); {
	case err != nil:
	case asked.VolumeID != volume.ID || r.Version < 85:
		err = fault.New(fault.Invalid, "Ferry does not support swapping volumes; a retype moves one to another backend.")
	case cmp.Or(asked.ID, volume.ID) != volume.ID, cmp.Or(asked.ServerID, volume.ServerID) != volume.ServerID,
		*cmp.Or(asked.Device, &volume.Device) != volume.Device, *cmp.Or(asked.Tag, &volume.Tag) != volume.Tag:
		err = rest.Invalid("volumeAttachment", "only delete_on_termination can be changed")
	case asked.DeleteOnTermination != nil:
		err = volumes.SetDeleteOnTermination(r.Context(), a.DB, r.Caller, volume.ServerID, volume.ID,
			bool(*asked.DeleteOnTermination))
	}
	return rest.Empty(http.StatusAccepted), err
}

func (a *api) detachVolume(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusAccepted), nova.CallConductor(a.Base, r, wire.RemoveAttachment,
		wire.DetachRequest{ServerRequest: serverRequest(r), VolumeID: r.Var("volume")})
}
