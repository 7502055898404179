package identity

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/internal/cloud"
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

// ref refuses any domain but the default one. The name is compared without case, because some clients give
// the domain's ID as its name.
func (n named) ref() (identity.Ref, error) {
	d := n.Domain
	if d != nil && d.ID != defaultDomain.ID && !strings.EqualFold(d.Name, defaultDomain.Name) {
		return identity.Ref{}, fault.New(fault.Unauthenticated, "There is no such domain; the only one is Default.")
	}
	return identity.Ref{ID: n.ID, Name: n.Name}, cloud.CheckText("a name or an id", n.ID+n.Name, 2*cloud.MaxNameLength)
}

type loginRequest struct {
	Auth struct {
		Identity struct {
			Methods  []string `json:"methods" is:"required,min=1"`
			Password struct {
				User struct {
					named
					Password string `json:"password"`
				} `json:"user"`
			} `json:"password"`
			Token      named `json:"token"`
			Credential struct {
				named
				User   named  `json:"user"`
				Secret string `json:"secret"`
			} `json:"application_credential"`
		} `json:"identity" is:"required"`
		// Scope is an object, or the word "unscoped".
		Scope json.RawMessage `json:"scope"`
	} `json:"auth" is:"required"`
}

func parseScope(encoded json.RawMessage) (identity.Scope, error) {
	var given struct{ Project *named }
	text := string(encoded)
	switch {
	case text == "" || text == "null" || text == "{}":
		return identity.Scope{}, nil
	case text == `"unscoped"` || text == `{"unscoped":{}}`:
		return identity.Scope{Unscoped: true}, nil
	case json.Unmarshal(encoded, &given) != nil:
		return identity.Scope{}, rest.Invalid("auth.scope", `it must name a project, or be "unscoped"`)
	case given.Project == nil:
		return identity.Scope{}, fault.New(fault.Unauthenticated, "A token can be scoped only to a project.")
	}
	project, err := given.Project.ref()
	return identity.Scope{Project: &project}, err
}

func (a *api) login(r *rest.Request) (rest.Reply, error) {
	body, err := rest.DecodeLoosely[loginRequest](r)
	if err != nil {
		return rest.Reply{}, err
	}
	proof := body.Auth.Identity
	r.LoginAs("")
	user, userErr := proof.Password.User.ref()
	scope, scopeErr := parseScope(body.Auth.Scope)
	r.Detach() // Logins wait in queues of their own.
	var secret string
	var session identity.Session
	err = cmp.Or(userErr, scopeErr)
	switch {
	case err != nil:
	case slices.Contains(proof.Methods, "password"):
		r.LoginAs(cmp.Or(user.ID, user.Name))
		secret, session, err = a.directory.Login(r.Context(),
			identity.Password{User: user, Secret: proof.Password.User.Password, Source: r.Source()}, scope)
	case slices.Contains(proof.Methods, "token"):
		secret, session, err = a.directory.Rescope(r.Context(), proof.Token.ID, r.Source(), scope)
	case slices.Contains(proof.Methods, credentialKey) && scope.Project != nil:
		err = fault.New(fault.Unauthenticated,
			"An application credential has its own project, so a login with one must name none.")
	case slices.Contains(proof.Methods, credentialKey):
		credential, credentialErr := proof.Credential.ref()
		owner, ownerErr := proof.Credential.User.ref()
		r.LoginAs("credential " + cmp.Or(credential.ID, credential.Name))
		err = cmp.Or(credentialErr, ownerErr)
		if err == nil {
			secret, session, err = a.directory.LoginWithCredential(r.Context(),
				identity.CredentialProof{
					Credential: credential, User: owner, Secret: proof.Credential.Secret, Source: r.Source(),
				})
		}
	default:
		err = fault.New(fault.Unauthenticated,
			"The only authentication methods are password, token and application_credential.")
	}
	if err != nil {
		return rest.Reply{}, setRetryAfter(r, err)
	}
	r.Caller = session.Caller()
	r.CacheToken(secret)
	r.Writer.Header().Set(subjectHeader, secret)
	return rest.OK("token", a.viewToken(r, session)).WithStatus(http.StatusCreated), nil
}

func setRetryAfter(r *rest.Request, err error) error {
	if soon, ok := errors.AsType[identity.ThrottledError](err); ok {
		r.Writer.Header().Set("Retry-After", strconv.Itoa(soon.Seconds))
	}
	return err
}

func (a *api) changePassword(r *rest.Request) (rest.Reply, error) {
	body, err := rest.DecodeLoosely[struct {
		User struct {
			Present string `json:"original_password" is:"required"`
			Next    string `json:"password" is:"required"`
		} `json:"user" is:"required"`
	}](r)
	if err := cmp.Or(selfOrAdmin(r, r.Var("id")), err, r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	current := identity.Password{User: identity.Ref{ID: r.Var("id")}, Secret: body.User.Present, Source: r.Source()}
	err = a.directory.ChangePassword(r.Context(), current, body.User.Next)
	return rest.Empty(http.StatusNoContent), setRetryAfter(r, err)
}

// subject validates the token in X-Subject-Token. Only an administrator may ask about another user's token.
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
	Methods    []string         `json:"methods"`
	User       named            `json:"user"`
	AuditIDs   []string         `json:"audit_ids"`
	IssuedAt   string           `json:"issued_at"`
	ExpiresAt  string           `json:"expires_at"`
	Project    *named           `json:"project,omitempty"`
	Roles      []named          `json:"roles,omitempty"`
	Catalog    []service        `json:"catalog,omitempty"`
	Credential *tokenCredential `json:"application_credential,omitempty"`
}

type tokenCredential struct {
	named
	Restricted bool `json:"restricted"`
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
		Methods:   []string{"password"},
		User:      named{s.UserID, s.UserName, &defaultDomain},
		AuditIDs:  []string{s.Digest[:min(len(s.Digest), 22)]},
		IssuedAt:  rest.Microseconds(s.IssuedAt) + "Z",
		ExpiresAt: rest.Microseconds(s.ExpiresAt) + "Z",
	}
	if s.ProjectID == "" {
		return view
	}
	if c := s.Credential; c.ID != "" {
		view.Methods = []string{credentialKey}
		view.Credential = &tokenCredential{named{ID: c.ID, Name: c.Name}, !c.Unrestricted}
	}
	view.Project, view.Roles = &named{s.ProjectID, s.ProjectName, &defaultDomain}, rest.Map(s.Roles, viewRole)
	if !r.Query.Has("nocatalog") {
		view.Catalog = a.catalog(r)
	}
	return view
}

func (a *api) catalog(r *rest.Request) (services []service) {
	for _, entry := range []struct{ kind, name, url string }{
		{"identity", "keystone", r.Origin + "/identity/v3"}, {"compute", "nova", r.Origin + "/compute/v2.1"},
		{"image", "glance", cmp.Or(a.glance, r.Origin+"/image")}, {"network", "neutron", r.Origin + "/network"},
		{"volumev3", "cinderv3", r.Origin + "/volume/v3"}, {"block-storage", "cinder", r.Origin + "/volume/v3"},
		{"ferry", "ferry", r.Origin + "/ferry/v1"},
	} {
		listed := service{ID: entry.kind, Type: entry.kind, Name: entry.name}
		for _, endpointInterface := range []string{"public", "internal", "admin"} {
			listed.Endpoints = append(listed.Endpoints, endpoint{
				entry.kind + "-" + endpointInterface, endpointInterface, a.region, a.region, entry.url,
			})
		}
		services = append(services, listed)
	}
	return services
}

func (a *api) showCatalog(r *rest.Request) (rest.Reply, error) {
	return rest.OK("catalog", a.catalog(r)), nil
}
