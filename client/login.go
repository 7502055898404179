package client

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/ferry/ferry/internal/certs"
)

// session is a token and the endpoints that came with it.
type session struct {
	token string
	admin bool
	// user and project are the token's.
	user, project authRef
	endpoints     map[string]string
}

type authRef struct {
	ID       string   `json:"id,omitempty"`
	Name     string   `json:"name,omitempty"`
	Domain   *authRef `json:"domain,omitempty"`
	Password string   `json:"password,omitempty"`
	Secret   string   `json:"secret,omitempty"`
	User     *authRef `json:"user,omitempty"`
}

type authRequest struct {
	Identity struct {
		Methods     []string           `json:"methods"`
		Password    map[string]authRef `json:"password,omitempty"`
		Token       *authRef           `json:"token,omitempty"`
		Application *authRef           `json:"application_credential,omitempty"`
	} `json:"identity"`
	Scope map[string]authRef `json:"scope,omitempty"`
}

type authReply struct {
	Token struct {
		User    authRef   `json:"user"`
		Project authRef   `json:"project"`
		Roles   []authRef `json:"roles"`
		Catalog []struct {
			Type      string `json:"type"`
			Endpoints []struct {
				Interface string `json:"interface"`
				Region    string `json:"region"`
				URL       string `json:"url"`
			} `json:"endpoints"`
		} `json:"catalog"`
	} `json:"token"`
}

// Login gets a token, and returns a client that uses it.
func Login(ctx context.Context, credentials Credentials) (*Client, error) {
	c := &Client{credentials: credentials, http: http.DefaultClient}
	if credentials.CACert != "" || credentials.TLS != nil {
		transport, err := certs.Transport(credentials.CACert)
		if err != nil {
			return nil, err
		}
		if given := credentials.TLS.Clone(); given != nil {
			given.RootCAs = cmp.Or(transport.TLSClientConfig.RootCAs, given.RootCAs)
			transport.TLSClientConfig = given
		}
		c.http = &http.Client{Transport: transport}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := c.login(ctx); err != nil {
		return nil, fmt.Errorf("log in as %s: %w",
			cmp.Or(credentials.Username, credentials.UserID, credentials.ApplicationCredentialID, "a token's user"), err)
	}
	return c, nil
}

func (c *Credentials) request() (auth authRequest) {
	user := newAuthRef(c.UserID, c.Username, c.UserDomainID, c.UserDomainName)
	switch {
	case c.hasApplicationCredential():
		auth.Identity.Methods = []string{"application_credential"}
		auth.Identity.Application = &authRef{ID: c.ApplicationCredentialID, Secret: c.ApplicationCredentialSecret}
		if c.ApplicationCredentialID == "" {
			auth.Identity.Application.Name, auth.Identity.Application.User = c.ApplicationCredentialName, &user
		}
		return auth
	case c.Token != "":
		auth.Identity.Methods, auth.Identity.Token = []string{"token"}, &authRef{ID: c.Token}
	default:
		user.Password = c.Password
		auth.Identity.Methods, auth.Identity.Password = []string{"password"}, map[string]authRef{"user": user}
	}
	if c.ProjectID != "" || c.ProjectName != "" {
		auth.Scope = map[string]authRef{
			"project": newAuthRef(c.ProjectID, c.ProjectName, c.ProjectDomainID, c.ProjectDomainName),
		}
	}
	return auth
}

func (c *Client) login(ctx context.Context) error {
	creds := c.credentials
	address := strings.TrimSuffix(strings.TrimRight(creds.AuthURL, "/"), "/v3") + "/v3"
	var reply authReply
	header, err := c.send(ctx, address+"/auth/tokens", "",
		call{method: http.MethodPost, body: map[string]authRequest{"auth": creds.request()}}, &reply)
	if err != nil {
		return err
	}
	s := session{
		token:     header.Get("X-Subject-Token"),
		user:      reply.Token.User,
		project:   reply.Token.Project,
		endpoints: map[string]string{},
	}
	for _, role := range reply.Token.Roles {
		s.admin = s.admin || role.Name == "admin"
	}
	for _, service := range reply.Token.Catalog {
		for _, e := range service.Endpoints {
			if e.Interface == cmp.Or(creds.Interface, "public") && cmp.Or(creds.Region, e.Region) == e.Region {
				s.endpoints[service.Type] = strings.TrimSuffix(e.URL, "/")
			}
		}
	}
	s.endpoints[identityService] = address
	// An existing Keystone's catalogue may list only the Compute API. Ferry's own API is served at the same
	// origin.
	origin, _, found := strings.Cut(s.endpoints[computeService], "/compute/v2")
	if found && s.endpoints[ferryService] == "" {
		s.endpoints[ferryService] = origin + "/ferry/v1"
	}
	// Such a catalogue may also list another Cinder, whose volumes Ferry's servers cannot have.
	if found {
		s.endpoints[volumeService] = origin + "/volume/v3"
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.session = s
	return nil
}

func newAuthRef(id, name, domainID, domainName string) authRef {
	switch {
	case id != "":
		return authRef{ID: id}
	case domainID != "":
		return authRef{Name: name, Domain: &authRef{ID: domainID}}
	}
	return authRef{Name: name, Domain: &authRef{Name: cmp.Or(domainName, "Default")}}
}

func (c *Client) current() session {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.session
}

func (c *Client) isAdmin() bool { return c.current().admin }
