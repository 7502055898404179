package image

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/db/catalogdb"
)

// memberSchema is what the glance command checks each member against.
const memberSchema = `{"name": "member", "properties": {
	"image_id": {"type": "string"}, "member_id": {"type": "string"}, "status": {"type": "string", "enum": ["pending", "accepted", "rejected"]},
	"created_at": {"type": "string"}, "updated_at": {"type": "string"}, "schema": {"type": "string", "readOnly": true}}}`

func (a *api) memberRoutes() []rest.Route {
	const members = "/v2/images/{id}/members"
	return []rest.Route{
		rest.Get("/v2/schemas/member", rest.Reader, showSchema(json.RawMessage(memberSchema))),
		rest.Get("/v2/schemas/members", rest.Reader, showSchema(listSchema("members", json.RawMessage(memberSchema)))),
		rest.Get(members, rest.Reader, a.listMembers),
		rest.Post(members, rest.Member, a.addMember),
		rest.Get(members+"/{project}", rest.Reader, a.showMember),
		rest.Put(members+"/{project}", rest.Member, a.setMemberStatus),
		rest.Delete(members+"/{project}", rest.Member, a.removeMember),
	}
}

type memberView struct {
	ImageID   string `json:"image_id"`
	ProjectID string `json:"member_id"`
	Status    string `json:"status"`
	CreatedAt string `json:"created_at"`
	UpdatedAt string `json:"updated_at"`
	Schema    string `json:"schema"`
}

func viewMember(m *catalogdb.ImageMember) memberView {
	return memberView{
		m.ImageID, m.ProjectID, m.Status, rest.Seconds(m.CreatedAt), rest.Seconds(m.UpdatedAt), "/v2/schemas/member",
	}
}

func memberReply(m catalogdb.ImageMember, err error) (rest.Reply, error) {
	return rest.Reply{Status: http.StatusOK, Body: viewMember(&m)}, err
}

func (a *api) listMembers(r *rest.Request) (rest.Reply, error) {
	found, err := images.Members(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	return rest.Reply{
		Status: http.StatusOK,
		Body: rest.Object{
			{Key: "members", Value: rest.Map(found, viewMember)}, {Key: "schema", Value: "/v2/schemas/members"},
		},
	}, err
}

func (a *api) showMember(r *rest.Request) (rest.Reply, error) {
	return memberReply(images.Member(a.db.Read(r.Context()), r.Caller, r.Var("id"), r.Var("project")))
}

func (a *api) requireVisible(r *rest.Request) error {
	_, err := images.Get(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	return err
}

// addMember refuses a project that does not exist. Glance would silently accept a misspelt ID, or a name in
// place of an ID.
func (a *api) addMember(r *rest.Request) (rest.Reply, error) {
	body, err := rest.DecodeLoosely[struct {
		Project string `json:"member" is:"required,min=1,max=64"`
	}](r)
	err = cmp.Or(a.requireVisible(r), err)
	if err == nil {
		err = a.authority.CheckProject(r.Context(), r.Token(), body.Project)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	return memberReply(a.catalog.Share(r.Context(), r.Caller, r.Var("id"), body.Project))
}

func (a *api) setMemberStatus(r *rest.Request) (rest.Reply, error) {
	body, err := rest.DecodeLoosely[struct {
		Status string `json:"status" is:"required"`
	}](r)
	if err := cmp.Or(a.requireVisible(r), err); err != nil {
		return rest.Reply{}, err
	}
	return memberReply(a.catalog.SetMemberStatus(r.Context(), r.Caller, r.Var("id"), r.Var("project"), body.Status))
}

func (a *api) removeMember(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), a.catalog.Unshare(r.Context(), r.Caller, r.Var("id"), r.Var("project"))
}
