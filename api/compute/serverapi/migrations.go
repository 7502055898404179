package serverapi

import (
	"cmp"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

type migrationView struct {
	ID            int64                         `json:"id"`
	ServerID      string                        `json:"instance_uuid"`
	Status        cloud.MoveStatus              `json:"status"`
	SourceCompute string                        `json:"source_compute"`
	SourceNode    string                        `json:"source_node"`
	DestCompute   string                        `json:"dest_compute"`
	DestNode      string                        `json:"dest_node"`
	DestHost      string                        `json:"dest_host"`
	OldFlavorKey  int64                         `json:"old_instance_type_id"`
	NewFlavorKey  int64                         `json:"new_instance_type_id"`
	CreatedAt     string                        `json:"created_at"`
	UpdatedAt     string                        `json:"updated_at"`
	Type          nova.Optional[cloud.MoveKind] `json:"migration_type,omitzero"`
	UUID          nova.Optional[string]         `json:"uuid,omitzero"`
	UserID        nova.Optional[string]         `json:"user_id,omitzero"`
	ProjectID     nova.Optional[string]         `json:"project_id,omitzero"`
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
		return migrationView{
			ID: m.ID, ServerID: m.ServerID, Status: m.Status, SourceCompute: m.Source, SourceNode: m.Source,
			DestCompute: m.Destination, DestNode: m.Destination, DestHost: known[m.Destination].IP,
			OldFlavorKey: m.OldFlavor.Key, NewFlavorKey: m.NewFlavor.Key,
			CreatedAt: rest.Microseconds(m.CreatedAt), UpdatedAt: rest.Microseconds(m.UpdatedAt),
			Type: nova.When(r.Version >= 23, m.Kind), UUID: nova.When(r.Version >= 59, m.UUID),
			UserID: nova.When(r.Version >= 80, m.UserID), ProjectID: nova.When(r.Version >= 80, m.ProjectID),
		}
	}), nova.NextPage(r, page, moves, func(m *serverdb.Move) string { return m.UUID })), err
}

// listLiveMigrations always returns an empty list. In Nova this route lists only live migrations, and Ferry
// has none.
func (a *api) listLiveMigrations(r *nova.Request) (rest.Reply, error) {
	_, err := a.server(r)
	return rest.OK("migrations", []migrationView{}), err
}
