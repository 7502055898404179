package volume

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/fault"
)

// attachmentRoutes only read. Cinder's way to make an attachment hands out the volume's address, which Ferry never
// does.
func (a *api) attachmentRoutes() []rest.Route {
	return []rest.Route{
		rest.Get("/attachments", rest.Reader, from(27, a.listAttachments)),
		rest.Get("/attachments/detail", rest.Reader, from(27, a.listAttachments)),
		rest.Get("/attachments/{id}", rest.Reader, from(27, a.showAttachment)),
	}
}

type attachmentRecord struct {
	ID         string   `json:"id"`
	VolumeID   string   `json:"volume_id"`
	ServerID   string   `json:"instance"`
	Status     string   `json:"status"`
	Mode       string   `json:"attach_mode"`
	AttachedAt *string  `json:"attached_at"`
	DetachedAt *string  `json:"detached_at"`
	Connection struct{} `json:"connection_info"`
}

// attachments lists those of one project or, if projectID is "", all that the caller may see.
func (a *api) attachments(r *rest.Request, projectID string) ([]attachmentRecord, error) {
	found := []attachmentRecord{}
	if err := r.WaitAsHeavy(); err != nil {
		return nil, err
	}
	err := volumes.Each(a.read(r), r.Caller, projectID, func(v *volumedb.Volume) {
		if v.ServerID == "" {
			return
		}
		found = append(found, attachmentRecord{
			ID: v.AttachmentID, VolumeID: v.ID, ServerID: v.ServerID, AttachedAt: nova.NullableTime(v.AttachedAt),
			Status: choose(v.AttachedAt == nil, "attaching", "attached"), Mode: choose(v.ReadOnly, "ro", "rw"),
		})
	})
	return found, err
}

func (a *api) listAttachments(r *rest.Request) (rest.Reply, error) {
	project, err := listedProject(r)
	known := strings.Fields("all_tenants project_id volume_id instance_id status limit marker offset")
	if err := cmp.Or(err, r.OnlyQuery(known...)); err != nil {
		return rest.Reply{}, err
	}
	found, err := a.attachments(r, project)
	if err != nil {
		return rest.Reply{}, err
	}
	differs := func(key, value string) bool { return cmp.Or(r.Query.Get(key), value) != value }
	found, err = pageOf(r, slices.DeleteFunc(found, func(v attachmentRecord) bool {
		return differs("volume_id", v.VolumeID) || differs("instance_id", v.ServerID) || differs("status", v.Status)
	}), func(v attachmentRecord) string { return v.ID })
	return rest.OK("attachments", found), err
}

func (a *api) showAttachment(r *rest.Request) (rest.Reply, error) {
	found, err := a.attachments(r, "")
	if at := slices.IndexFunc(found, func(v attachmentRecord) bool { return v.ID == r.Var("id") }); at >= 0 {
		return rest.OK("attachment", found[at]), err
	}
	return rest.Reply{}, cmp.Or[error](err, fault.New(fault.NotFound, "Attachment %s could not be found.", r.Var("id")))
}
