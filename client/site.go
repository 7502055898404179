package client

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
)

// Site connects to a cloud on behalf of many users. It is for a program, such as the dashboard, that keeps
// only their tokens.
type Site struct {
	// AuthURL ends in /v3. Origin is where /compute and /ferry are served.
	AuthURL, Origin string
	HTTP            *http.Client
}

// Account describes the user who holds a token.
type Account struct {
	User, Project string
	Roles         []string
}

// Has reports whether the account holds a role in its project.
func (a Account) Has(role string) bool { return slices.Contains(a.Roles, role) }

// Login trades a password for a token. It ignores the credentials' AuthURL and CACert.
func (s Site) Login(ctx context.Context, credentials Credentials) (token string, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	credentials.AuthURL = s.AuthURL
	c := &Client{credentials: credentials, http: s.HTTP}
	err = c.login(ctx)
	return c.session.token, err
}

// Resume checks a token, and returns a client that works until the token expires or is revoked.
func (s Site) Resume(ctx context.Context, token string) (*Client, Account, error) {
	var reply struct {
		Token struct {
			User    authRef   `json:"user"`
			Project authRef   `json:"project"`
			Roles   []authRef `json:"roles"`
		} `json:"token"`
	}
	if err := s.tokenRequest(ctx, http.MethodGet, "?nocatalog", token, &reply); err != nil {
		return nil, Account{}, err
	}
	account := Account{User: reply.Token.User.Name, Project: reply.Token.Project.Name}
	for _, role := range reply.Token.Roles {
		account.Roles = append(account.Roles, role.Name)
	}
	endpoints := map[string]string{
		computeService: s.Origin + "/compute/v2.1", ferryService: s.Origin + "/ferry/v1", identityService: s.AuthURL,
		volumeService: s.Origin + "/volume/v3",
	}
	resumed := session{
		token:     token,
		admin:     account.Has("admin"),
		user:      reply.Token.User,
		project:   reply.Token.Project,
		endpoints: endpoints,
	}
	return &Client{http: s.HTTP, session: resumed}, account, nil
}

// Logout revokes a token.
func (s Site) Logout(ctx context.Context, token string) error {
	return s.tokenRequest(ctx, http.MethodDelete, "", token, new(json.RawMessage))
}

func (s Site) tokenRequest(ctx context.Context, method, query, token string, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := (&Client{http: s.HTTP}).send(ctx, s.AuthURL+"/auth/tokens"+query,
		token, call{method: method, subject: token}, reply)
	return err
}
