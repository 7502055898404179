package identity

import (
	"context"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Authority knows who holds a token and which projects exist: the built-in Directory, or a Keystone.
type Authority interface {
	Identify(ctx context.Context, token string) (cloud.Caller, error)
	// CheckProject refuses the id of a project that does not exist. token is that of the caller who named it.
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
