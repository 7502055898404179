package identity

import (
	"cmp"
	"encoding/json"
	"net/http"
	"time"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

const credentialKey = "application_credential"

type credentialView struct {
	ID           string            `json:"id"`
	Name         string            `json:"name"`
	Description  string            `json:"description"`
	UserID       string            `json:"user_id"`
	ProjectID    string            `json:"project_id"`
	Roles        []named           `json:"roles"`
	Unrestricted bool              `json:"unrestricted"`
	ExpiresAt    *string           `json:"expires_at"`
	Links        map[string]string `json:"links"`
	// Secret is shown once, when the credential is made.
	Secret string `json:"secret,omitempty"`
}

func viewCredential(r *rest.Request, c *accountdb.ApplicationCredential) credentialView {
	view := credentialView{
		ID:           c.ID,
		Name:         c.Name,
		Description:  c.Description,
		UserID:       c.UserID,
		ProjectID:    c.ProjectID,
		Roles:        rest.Map(c.Roles, viewRole),
		Unrestricted: c.Unrestricted,
		Links:        selfLink(r, "users/"+c.UserID+"/application_credentials", c.ID),
	}
	if c.ExpiresAt != nil {
		view.ExpiresAt = new(rest.Microseconds(*c.ExpiresAt))
	}
	return view
}

func (a *api) createCredential(r *rest.Request) (rest.Reply, error) {
	body, err := rest.DecodeLoosely[struct {
		Credential struct {
			Name         string          `json:"name" is:"required"`
			Description  string          `json:"description"`
			Secret       string          `json:"secret"`
			ExpiresAt    string          `json:"expires_at"`
			Roles        []named         `json:"roles"`
			Unrestricted bool            `json:"unrestricted"`
			AccessRules  json.RawMessage `json:"access_rules" lacks:"access rules; give the credential fewer roles"`
		} `json:"application_credential" is:"required"`
	}](r)
	given := body.Credential
	credential := accountdb.ApplicationCredential{
		Name: given.Name, Description: given.Description, Unrestricted: given.Unrestricted,
		Roles: rest.Map(given.Roles, func(role *named) string { return cmp.Or(role.ID, role.Name) }),
	}
	if expiry, valid := cloud.ParseTime(given.ExpiresAt); valid {
		credential.ExpiresAt = new(expiry.UTC().Truncate(time.Microsecond))
	} else if given.ExpiresAt != "" {
		err = rest.Invalid("expires_at", "it must be a time such as 2027-01-02T03:04:05Z")
	}
	if r.Var("id") != r.Caller.UserID {
		err = fault.New(fault.Forbidden, "Only a user can make that user's application credentials.")
	}
	session, sessionErr := a.directory.Validate(r.Context(), r.Token())
	if err := cmp.Or(err, sessionErr, r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	secret, err := a.directory.CreateCredential(r.Context(), session, &credential, given.Secret)
	view := viewCredential(r, &credential)
	view.Secret = secret
	r.SetAuditSubject(credential.ID)
	return rest.OK(credentialKey, view).WithStatus(http.StatusCreated), err
}

func (a *api) listCredentials(r *rest.Request) (rest.Reply, error) {
	if err := cmp.Or(selfOrAdmin(r, r.Var("id")), r.Listing(demand.Credentials)); err != nil {
		return rest.Reply{}, err
	}
	found, err := a.directory.Credentials(r.Context(), r.Var("id"), r.Query.Get("name"))
	return rest.OK("application_credentials",
		rest.Map(found, func(c *accountdb.ApplicationCredential) credentialView { return viewCredential(r, c) })), err
}

func (a *api) showCredential(r *rest.Request) (rest.Reply, error) {
	credential, err := a.directory.Credential(r.Context(), r.Var("id"), r.Var("credential"))
	return rest.OK(credentialKey, viewCredential(r, &credential)), cmp.Or(selfOrAdmin(r, r.Var("id")), err)
}

func (a *api) deleteCredential(r *rest.Request) (rest.Reply, error) {
	session, err := a.directory.Validate(r.Context(), r.Token())
	if err := cmp.Or(selfOrAdmin(r, r.Var("id")), err); err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(r.Var("credential"))
	err = a.directory.DeleteCredential(r.Context(), session, r.Var("id"), r.Var("credential"))
	return rest.Empty(http.StatusNoContent), err
}
