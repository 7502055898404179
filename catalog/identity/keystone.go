package identity

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/ferry/ferry/catalog/remote"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

const maxCachedTokens = 50_000

// Keystone is an existing identity service.
type Keystone struct {
	service     *remote.Service
	cacheTime   time.Duration
	validations singleflight.Group
	// cache is keyed by a token's digest. When it is full, it drops the token that was used longest ago.
	cache *lru.Cache[string, validated]
}

// tokenDetails holds the parts of Keystone's token response that Ferry uses.
type tokenDetails struct {
	User      tokens.User    `json:"user"`
	Project   tokens.Project `json:"project"`
	Roles     []tokens.Role  `json:"roles"`
	ExpiresAt time.Time      `json:"expires_at"`
}

type validated struct {
	caller cloud.Caller
	until  time.Time
}

// NewKeystone returns the authority that the settings name.
func NewKeystone(cfg config.Keystone) (*Keystone, error) {
	service, err := remote.New("Keystone", cfg.AuthURL, "/v3", cfg.CAFile)
	cache, cacheErr := lru.New[string, validated](maxCachedTokens)
	return &Keystone{service: service, cacheTime: cfg.TokenCacheTime.Duration, cache: cache}, cmp.Or(err, cacheErr)
}

// URL implements Authority.
func (k *Keystone) URL() string { return k.service.URL }

// Identify implements Authority. Concurrent requests with the same uncached token share one call to Keystone.
func (k *Keystone) Identify(ctx context.Context, token string) (cloud.Caller, error) {
	if token == "" {
		return cloud.Caller{}, errBadToken
	}
	key := digest(token)
	if known, _ := k.cache.Get(key); time.Now().Before(known.until) {
		return known.caller, nil
	}
	answer, err, _ := k.validations.Do(key, func() (any, error) {
		v, err := k.validate(context.WithoutCancel(ctx), token)
		if err == nil {
			k.cache.Add(key, v)
		}
		return v.caller, err
	})
	return answer.(cloud.Caller), err
}

func (k *Keystone) validate(ctx context.Context, token string) (validated, error) {
	t, err := remote.Call(ctx, k.service, token,
		func(ctx context.Context, client *gophercloud.ServiceClient) (t tokenDetails, err error) {
			// tokens.Get would make Keystone build the whole catalogue for each token.
			var result tokens.GetResult
			options := &gophercloud.RequestOpts{MoreHeaders: map[string]string{"X-Subject-Token": token}}
			//nolint:bodyclose // gophercloud closes it.
			_, result.Err = client.Get(ctx, client.ServiceURL("auth/tokens?nocatalog"),
				&result.Body, options)
			err = result.ExtractInto(&t)
			return t, err
		})
	switch {
	case fault.Is(err, fault.Unavailable):
		return validated{}, err
	case err != nil:
		return validated{}, errBadToken
	case t.User.ID == "" || len(t.User.ID) > maxID || len(t.Project.ID) > maxID:
		return validated{}, k.service.Unavailable(errors.New("its reply names no user, or has an id that is too long"))
	}
	var granted []string
	for _, role := range t.Roles {
		if t.Project.ID != "" { // a role in a domain or on the system gives nothing here
			granted = append(granted, strings.Replace(strings.ToLower(role.Name), "_member_", cloud.RoleMember, 1))
		}
	}
	return validated{
		cloud.Caller{UserID: t.User.ID, UserName: t.User.Name, ProjectID: t.Project.ID, Roles: withImplied(granted)},
		time.Now().Add(min(k.cacheTime, time.Until(t.ExpiresAt))),
	}, nil
}

// CheckProject implements Authority. As in Nova, the project is assumed to exist if Keystone forbids the
// caller to look it up.
func (k *Keystone) CheckProject(ctx context.Context, token, id string) error {
	if strings.Trim(id, ".") == "" || len(id) > maxID {
		return noSuchProject(id)
	}
	_, err := remote.Call(ctx, k.service, token,
		func(ctx context.Context, client *gophercloud.ServiceClient) (*projects.Project, error) {
			return projects.Get(ctx, client, url.PathEscape(id)).Extract()
		})
	switch {
	case fault.Is(err, fault.NotFound):
		return noSuchProject(id)
	case fault.Is(err, fault.Forbidden):
		return nil
	}
	return err
}
