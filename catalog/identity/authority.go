package identity

import (
	"context"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Authority validates tokens and knows which projects exist. It is the built-in Directory or a Keystone.
type Authority interface {
	Identify(ctx context.Context, token string) (cloud.Caller, error)
	// CheckProject returns an error if no project has the id. token is the caller's own token.
	CheckProject(ctx context.Context, token, id string) error
	// URL is where users log in, or "" if that is Ferry itself.
	URL() string
}

func noSuchProject(id string) error {
	return fault.New(fault.Invalid, "Project ID %s is not a valid project.", id)
}

// Identify implements Authority.
func (d *Directory) Identify(ctx context.Context, token string) (cloud.Caller, error) {
	session, err := d.Validate(ctx, token)
	return session.Caller(), err
}

// CheckProject implements Authority.
func (d *Directory) CheckProject(ctx context.Context, _, id string) error {
	_, err := d.Project(ctx, id)
	if fault.Is(err, fault.NotFound) {
		return noSuchProject(id)
	}
	return err
}

// URL implements Authority.
func (*Directory) URL() string { return "" }
