package volume

import (
	"cmp"
	"net/http"
	"regexp"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

func (a *api) snapshotRoutes() []rest.Route {
	return append(a.metadataRoutes("/snapshots", volumes.Snapshots),
		rest.Get("/snapshots", rest.Reader, a.listSnapshots(false)),
		rest.Get("/snapshots/detail", rest.Reader, a.listSnapshots(true)),
		rest.Post("/snapshots", rest.Member, a.createSnapshot),
		rest.Get("/snapshots/{id}", rest.Reader, a.showSnapshot),
		rest.Put("/snapshots/{id}", rest.Member, a.updateSnapshot),
		rest.Delete("/snapshots/{id}", rest.Member, a.deleteSnapshot),
		rest.Post("/snapshots/{id}/action", rest.Member, dispatch(map[string]action{
			"os-reset_status":           actionOf(rest.Admin, a.resetSnapshot),
			"os-force_delete":           actionOf(rest.Admin, a.forceDelete(wire.RemoveVolumeSnapshot)),
			"os-update_snapshot_status": actionOf(rest.Member, a.reportSnapshot),
		})),
	)
}

type snapshotView struct {
	ID          string                 `json:"id"`
	Name        *string                `json:"name"`
	Description *string                `json:"description"`
	VolumeID    string                 `json:"volume_id"`
	Status      cloud.VolumeStatus     `json:"status"`
	Size        int64                  `json:"size"`
	Metadata    map[string]string      `json:"metadata"`
	CreatedAt   string                 `json:"created_at"`
	UpdatedAt   string                 `json:"updated_at"`
	GroupID     nova.Optional[*string] `json:"group_snapshot_id,omitzero"`
	UserID      nova.Optional[string]  `json:"user_id,omitzero"`
	ProjectID   nova.Optional[string]  `json:"os-extended-snapshot-attributes:project_id,omitzero"`
	Progress    nova.Optional[string]  `json:"os-extended-snapshot-attributes:progress,omitzero"`
}

func viewSnapshot(r *rest.Request, s *volumedb.Snapshot, detail bool) snapshotView {
	progress := cmp.Or(s.Progress, "0%")
	if s.Status == cloud.VolumeAvailable {
		progress = "100%"
	}
	return snapshotView{
		ID: s.ID, Name: s.Name, Description: s.Description, VolumeID: s.VolumeID, Status: s.Status, Size: s.SizeGiB,
		Metadata:  nova.Object(s.Metadata),
		CreatedAt: rest.Microseconds(s.CreatedAt), UpdatedAt: rest.Microseconds(s.UpdatedAt),
		GroupID: nova.When(r.Version >= 14, nova.Null), UserID: nova.When(r.Version >= 41, s.UserID),
		ProjectID: nova.When(detail, s.ProjectID), Progress: nova.When(detail, progress),
	}
}

var snapshotList = listing[volumedb.Snapshot]{
	key: "snapshots", kind: volumes.Snapshots, read: volumes.ListSnapshots,
	sorts:   map[string]string{"volume_id": "volume_id", "volume_size": "size_gib"},
	columns: map[string]string{"volume_id": "volume_id"},
	stored:  func(s *volumedb.Snapshot) *volumedb.Stored { return &s.Stored },
}

func (a *api) listSnapshots(detail bool) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		return serveList(a, r, snapshotList, func(found []volumedb.Snapshot) ([]snapshotView, error) {
			return rest.Map(found, func(s *volumedb.Snapshot) snapshotView { return viewSnapshot(r, s, detail) }), nil
		})
	}
}

func (a *api) snapshotReply(r *rest.Request, id string, detail bool) (rest.Reply, error) {
	snapshot, err := volumes.GetSnapshot(a.read(r), r.Caller, id)
	return rest.OK("snapshot", viewSnapshot(r, &snapshot, detail)), err
}

func (a *api) showSnapshot(r *rest.Request) (rest.Reply, error) {
	return a.snapshotReply(r, r.Var("id"), true)
}

func (a *api) createSnapshot(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Snapshot struct {
			labels
			VolumeID *string           `json:"volume_id" is:"required,max=255"`
			Force    *rest.Bool        `json:"force"`
			Metadata map[string]string `json:"metadata"`
		} `json:"snapshot" is:"required"`
	}](r)
	s := body.Snapshot
	message := wire.NewVolumeSnapshot{
		VolumeRequest: wire.VolumeRequest{Caller: r.Caller, ID: uuid.NewString()},
		VolumeID:      rest.OrEmpty(s.VolumeID), Metadata: s.Metadata, Force: s.Force != nil && bool(*s.Force),
	}
	s.applyTo(&message.Name, &message.Description)
	if err = cmp.Or(err, volumes.CheckLabels(message.Name, message.Description, s.Metadata)); err == nil {
		err = ask(a, r, wire.AddVolumeSnapshot, message)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(message.ID)
	reply, err := a.snapshotReply(r, message.ID, false)
	return reply.WithStatus(http.StatusAccepted), err
}

func (a *api) updateSnapshot(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Snapshot labels `json:"snapshot" is:"required"`
	}](r)
	if err == nil {
		err = a.relabel(r, volumes.Snapshots, body.Snapshot, nil)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	return a.snapshotReply(r, r.Var("id"), false)
}

func (a *api) deleteSnapshot(r *rest.Request) (rest.Reply, error) {
	return accepted, ask(a, r, wire.RemoveVolumeSnapshot, wire.RemoveVolumeRequest{VolumeRequest: subject(r)})
}

type statusArgs struct {
	Status cloud.VolumeStatus `json:"status" is:"required"`
}

func (a *api) resetSnapshot(r *rest.Request, args statusArgs) (rest.Reply, error) {
	return accepted, a.reset(r, volumes.Snapshots, args.Status, []cloud.VolumeStatus{
		cloud.VolumeAvailable, cloud.VolumeError, cloud.VolumeCreating, cloud.VolumeDeleting, cloud.VolumeErrorDeleting,
	})
}

type reportArgs struct {
	Status   cloud.VolumeStatus `json:"status" is:"required" enum:"creating available error deleting error_deleting"`
	Progress string             `json:"progress"`
}

var percentage = regexp.MustCompile(`^(100%|[0-9]{1,2}%|)$`)

func (a *api) reportSnapshot(r *rest.Request, args reportArgs) (rest.Reply, error) {
	if !percentage.MatchString(args.Progress) {
		return rest.Reply{}, rest.Invalid("os-update_snapshot_status.progress", "it must be a percentage such as 80%")
	}
	return accepted, volumes.ReportSnapshot(r.Context(), a.db, r.Caller, r.Var("id"), args.Status, args.Progress)
}
