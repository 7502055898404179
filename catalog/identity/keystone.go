package identity

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/ferry/ferry/catalog/remote"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

const maxCachedTokens = 50_000

// Keystone is an existing identity service.
type Keystone struct {
	service   *remote.Service
	cacheTime time.Duration
	asking    singleflight.Group

	mu sync.Mutex
	// cache goes by a token's digest.
	cache map[string]validated
}

type validated struct {
	caller cloud.Caller
	until  time.Time
}

// NewKeystone returns the authority that the settings name.
func NewKeystone(cfg config.Keystone) (*Keystone, error) {
	service, err := remote.New("Keystone", cfg.AuthURL, "/v3", cfg.CAFile)
	return &Keystone{service: service, cacheTime: cfg.TokenCacheTime.Duration, cache: map[string]validated{}}, err
}

// URL implements Authority.
func (k *Keystone) URL() string { return k.service.URL }

// Identify implements Authority. Requests that bring one new token together share one question.
func (k *Keystone) Identify(ctx context.Context, token string) (cloud.Caller, error) {
	if token == "" {
		return cloud.Caller{}, errBadToken
	}
	key := digest(token)
	k.mu.Lock()
	known := k.cache[key]
	k.mu.Unlock()
	if time.Now().Before(known.until) {
		return known.caller, nil
	}
	answer, err, _ := k.asking.Do(key, func() (any, error) {
		v, err := k.validate(context.WithoutCancel(ctx), token)
		if err == nil {
			k.remember(key, v)
		}
		return v.caller, err
	})
	return answer.(cloud.Caller), err
}

func (k *Keystone) validate(ctx context.Context, token string) (validated, error) {
	type named struct{ ID, Name string }
	header := remote.As(token)
	header.Set("X-Subject-Token", token)
	reply, err := remote.Get[struct {
		Token struct {
			User, Project named
			Roles         []named
			ExpiresAt     time.Time `json:"expires_at"`
		}
	}](ctx, k.service, "/auth/tokens?nocatalog", header)
	t := reply.Token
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

func (k *Keystone) remember(key string, v validated) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.cache) >= maxCachedTokens {
		clear(k.cache)
	}
	k.cache[key] = v
}

// CheckProject implements Authority. A caller whom Keystone will not tell gets the benefit of the doubt, as in Nova.
func (k *Keystone) CheckProject(ctx context.Context, token, id string) error {
	if strings.Trim(id, ".") == "" || len(id) > maxID {
		return noSuchProject(id)
	}
	_, err := remote.Get[struct{}](ctx, k.service, "/projects/"+url.PathEscape(id), remote.As(token))
	switch {
	case fault.Is(err, fault.NotFound):
		return noSuchProject(id)
	case fault.Is(err, fault.Forbidden):
		return nil
	}
	return err
}
