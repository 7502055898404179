package identity

import (
	"net/http"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/internal/fault"
)

const subjectHeader = "X-Subject-Token"

// named is how Keystone refers to most things, in requests and in replies.
type named struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Domain *named `json:"domain,omitempty"`
}

var defaultDomain = named{ID: "default", Name: "Default"}

// ref refuses a domain other than the one there is. Some clients give its id as its name.
func (n named) ref() (identity.Ref, error) {
	if d := n.Domain; d != nil && d.ID != defaultDomain.ID && !strings.EqualFold(d.Name, defaultDomain.Name) {
		return identity.Ref{}, fault.New(fault.Unauthenticated, "There is no such domain; the only one is Default.")
	}
	return identity.Ref{ID: n.ID, Name: n.Name}, nil
}

type loginRequest struct {
	Auth struct {
		Identity struct {
			Methods  []string `json:"methods"`
			Password struct {
				User struct {
					named
					Password string `json:"password"`
				} `json:"user"`
			} `json:"password"`
		} `json:"identity"`
		Scope *struct {
			Project *named `json:"project"`
		} `json:"scope"`
	} `json:"auth"`
}

func (a *api) login(r *rest.Request) (rest.Reply, error) {
	body, err := rest.DecodeLoosely[loginRequest](r)
	if err != nil {
		return rest.Reply{}, err
	}
	auth := body.Auth
	if len(auth.Identity.Methods) == 0 {
		return rest.Reply{}, rest.Invalid("auth.identity.methods", "it is required")
	}
	if !slices.Contains(auth.Identity.Methods, "password") {
		return rest.Reply{}, fault.New(fault.Unauthenticated, "The only authentication method is password.")
	}
	user, err := auth.Identity.Password.User.ref()
	if err != nil {
		return rest.Reply{}, err
	}
	var scope *identity.Ref
	if auth.Scope != nil {
		if auth.Scope.Project == nil {
			return rest.Reply{}, fault.New(fault.Unauthenticated, "A token can be scoped only to a project.")
		}
		scope = &identity.Ref{}
		if *scope, err = auth.Scope.Project.ref(); err != nil {
			return rest.Reply{}, err
		}
	}
	secret, session, err := a.directory.Login(r.Context(), user, auth.Identity.Password.User.Password, scope)
	if err != nil {
		return rest.Reply{}, err
	}
	r.Writer.Header().Set(subjectHeader, secret)
	return rest.OK("token", a.viewToken(r, session)).WithStatus(http.StatusCreated), nil
}

// subject is the token that a request is about: one of the caller's own, unless it is an administrator.
func (a *api) subject(r *rest.Request) (identity.Session, error) {
	session, err := a.directory.Validate(r.Context(), r.Header.Get(subjectHeader))
	if fault.Is(err, fault.Unauthenticated) || err == nil && session.UserID != r.Caller.UserID && !r.Caller.Admin() {
		err = fault.New(fault.NotFound, "Could not find the token in %s.", subjectHeader)
	}
	return session, err
}

func (a *api) showToken(r *rest.Request) (rest.Reply, error) {
	session, err := a.subject(r)
	r.Writer.Header().Set(subjectHeader, r.Header.Get(subjectHeader))
	return rest.OK("token", a.viewToken(r, session)), err
}

func (a *api) revokeToken(r *rest.Request) (rest.Reply, error) {
	if _, err := a.subject(r); err != nil {
		return rest.Reply{}, err
	}
	return rest.Empty(http.StatusNoContent), a.directory.Revoke(r.Context(), r.Header.Get(subjectHeader))
}

type tokenView struct {
	Methods   []string  `json:"methods"`
	User      named     `json:"user"`
	IssuedAt  string    `json:"issued_at"`
	ExpiresAt string    `json:"expires_at"`
	Project   *named    `json:"project,omitempty"`
	Roles     []named   `json:"roles,omitempty"`
	Catalog   []service `json:"catalog,omitempty"`
}

type service struct {
	ID        string     `json:"id"`
	Type      string     `json:"type"`
	Name      string     `json:"name"`
	Endpoints []endpoint `json:"endpoints"`
}

type endpoint struct {
	ID        string `json:"id"`
	Interface string `json:"interface"`
	Region    string `json:"region"`
	RegionID  string `json:"region_id"`
	URL       string `json:"url"`
}

func (a *api) viewToken(r *rest.Request, s identity.Session) tokenView {
	view := tokenView{
		Methods: []string{"password"}, User: named{s.UserID, s.UserName, &defaultDomain},
		IssuedAt: rest.Microseconds(s.IssuedAt) + "Z", ExpiresAt: rest.Microseconds(s.ExpiresAt) + "Z",
	}
	if s.ProjectID == "" {
		return view
	}
	view.Project, view.Roles = &named{s.ProjectID, s.ProjectName, &defaultDomain}, rest.Map(s.Roles, viewRole)
	for _, entry := range []struct{ kind, name, path string }{
		{"identity", "keystone", "/identity/v3"}, {"compute", "nova", "/compute/v2.1"},
		{"image", "glance", "/image"}, {"ferry", "ferry", "/ferry/v1"},
	} {
		listed := service{ID: entry.kind, Type: entry.kind, Name: entry.name}
		for _, audience := range []string{"public", "internal", "admin"} {
			listed.Endpoints = append(listed.Endpoints, endpoint{entry.kind + "-" + audience, audience, a.region, a.region, r.Origin + entry.path})
		}
		view.Catalog = append(view.Catalog, listed)
	}
	return view
}
