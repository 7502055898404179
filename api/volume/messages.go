package volume

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/fault"
)

// A user message says why the latest operation on a volume or a snapshot failed, and has its id.
func (a *api) messageRoutes() []rest.Route {
	return []rest.Route{
		rest.Get("/messages", rest.Reader, from(3, a.listMessages)),
		rest.Get("/messages/{id}", rest.Reader, from(3, a.showMessage)),
		rest.Delete("/messages/{id}", rest.Member, from(3, a.deleteMessage)),
	}
}

var resourceTypes = map[volumes.Kind]string{volumes.Volumes: "VOLUME", volumes.Snapshots: "VOLUME_SNAPSHOT"}

type messageView struct {
	ID           string     `json:"id"`
	ResourceID   string     `json:"resource_uuid"`
	ResourceType string     `json:"resource_type"`
	Event        fault.Kind `json:"event_id"`
	Level        string     `json:"message_level"`
	Text         string     `json:"user_message"`
	RequestID    string     `json:"request_id"`
	CreatedAt    string     `json:"created_at"`
}

func viewMessage(r *rest.Request, kind volumes.Kind, s *volumedb.Stored) messageView {
	return messageView{
		ID: s.ID, ResourceID: s.ID, ResourceType: resourceTypes[kind], Event: s.Fault.Kind, Level: "ERROR",
		Text: s.Fault.For(r.Caller.Admin()), CreatedAt: rest.Microseconds(s.UpdatedAt),
	}
}

func (a *api) listMessages(r *rest.Request) (rest.Reply, error) {
	if err := cmp.Or(r.OnlyQuery("resource_uuid", "resource_type", "limit", "marker", "offset"),
		r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	messages := []messageView{}
	for kind, name := range resourceTypes {
		failed, err := volumes.Failed(a.read(r), kind, r.Caller.ProjectID)
		if err != nil {
			return rest.Reply{}, err
		}
		for _, s := range failed {
			if cmp.Or(r.Query.Get("resource_uuid"), s.ID) == s.ID &&
				strings.EqualFold(cmp.Or(r.Query.Get("resource_type"), name), name) {
				messages = append(messages, viewMessage(r, kind, &s))
			}
		}
	}
	slices.SortFunc(messages, func(a, b messageView) int { return cmp.Compare(b.CreatedAt+b.ID, a.CreatedAt+a.ID) })
	messages, err := pageOf(r, messages, func(m messageView) string { return m.ID })
	return rest.OK("messages", messages), err
}

func (a *api) message(r *rest.Request) (volumes.Kind, messageView, error) {
	for kind := range resourceTypes {
		row, err := kind.Get(a.read(r), r.Caller, r.Var("id"))
		if row.Fault != nil {
			return kind, viewMessage(r, kind, &row), nil
		} else if err != nil && !fault.Is(err, fault.NotFound) {
			return kind, messageView{}, err
		}
	}
	return volumes.Kind{}, messageView{}, fault.New(fault.NotFound, "Message %s could not be found.", r.Var("id"))
}

func (a *api) showMessage(r *rest.Request) (rest.Reply, error) {
	_, view, err := a.message(r)
	return rest.OK("message", view), err
}

func (a *api) deleteMessage(r *rest.Request) (rest.Reply, error) {
	kind, view, err := a.message(r)
	if err == nil {
		_, err = kind.Edit(r.Context(), a.db, r.Caller, view.ID, func(s *volumedb.Stored) error {
			s.Fault = nil
			return nil
		}, "fault")
	}
	return rest.Empty(http.StatusNoContent), err
}
