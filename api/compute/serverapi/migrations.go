package serverapi

import (
	"cmp"
	"fmt"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

// migrationEnds holds what Nova's two views of a migration have in common.
type migrationEnds struct {
	ID            int64                 `json:"id"`
	Status        cloud.MoveStatus      `json:"status"`
	SourceCompute string                `json:"source_compute"`
	SourceNode    string                `json:"source_node"`
	DestCompute   string                `json:"dest_compute"`
	DestNode      string                `json:"dest_node"`
	DestHost      string                `json:"dest_host"`
	CreatedAt     string                `json:"created_at"`
	UpdatedAt     string                `json:"updated_at"`
	UUID          nova.Optional[string] `json:"uuid,omitzero"`
	UserID        nova.Optional[string] `json:"user_id,omitzero"`
	ProjectID     nova.Optional[string] `json:"project_id,omitzero"`
}

func viewEnds(r *nova.Request, m *serverdb.Move, known map[string]hostdb.Host) migrationEnds {
	return migrationEnds{
		ID: m.ID, Status: m.Status, SourceCompute: m.Source, SourceNode: m.Source,
		DestCompute: m.Destination, DestNode: m.Destination, DestHost: known[m.Destination].IP,
		CreatedAt: rest.Microseconds(m.CreatedAt), UpdatedAt: rest.Microseconds(m.UpdatedAt),
		UUID:   nova.When(r.Version >= 59, m.UUID),
		UserID: nova.When(r.Version >= 80, m.UserID), ProjectID: nova.When(r.Version >= 80, m.ProjectID),
	}
}

type migrationView struct {
	migrationEnds
	ServerID     string                        `json:"instance_uuid"`
	OldFlavorKey int64                         `json:"old_instance_type_id"`
	NewFlavorKey int64                         `json:"new_instance_type_id"`
	Type         nova.Optional[cloud.MoveKind] `json:"migration_type,omitzero"`
	// Links lead to a live migration that is under way.
	Links []rest.Link `json:"links,omitempty"`
}

func (a *api) listMigrations(r *nova.Request) (rest.Reply, error) {
	page, pageErr := r.PageFrom(59)
	period, periodErr := period(r)
	hidden, hiddenErr := r.QueryBool("hidden")
	err := cmp.Or(pageErr, periodErr, hiddenErr)
	if err != nil || hidden { // Ferry has no hidden migrations.
		return nova.ListReply("migrations", []migrationView{}, ""), err
	}
	q := r.Query
	filter := servers.MoveFilter{Host: q.Get("host"), Changed: period, Page: page, Like: serverdb.Move{
		ServerID: q.Get("instance_uuid"), Source: q.Get("source_compute"),
		Status: cloud.MoveStatus(q.Get("status")), Kind: cloud.MoveKind(q.Get("migration_type")),
		UserID: q.Get("user_id"), ProjectID: q.Get("project_id"),
	}}
	moves, err := servers.Moves(r.Context(), a.DB, r.Caller, filter)
	if err != nil {
		return rest.Reply{}, err
	}
	known, err := hosts.Named(a.DB.Read(r.Context()),
		rest.Map(moves, func(m *serverdb.Move) string { return m.Destination }))
	return nova.ListReply("migrations", rest.Map(moves, func(m *serverdb.Move) migrationView {
		view := migrationView{
			migrationEnds: viewEnds(r, m, known), ServerID: m.ServerID, OldFlavorKey: m.OldFlavor.Key,
			NewFlavorKey: m.NewFlavor.Key, Type: nova.When(r.Version >= 23, m.Kind),
		}
		if r.Version >= 23 && liveAndUnderWay(*m) {
			view.Links = r.Links("servers/"+m.ServerID+"/migrations", fmt.Sprint(m.ID))
		}
		return view
	}), nova.NextPage(r, page, moves, func(m *serverdb.Move) string { return m.UUID })), err
}
