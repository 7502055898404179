package projectapi

import (
	"cmp"
	"net/http"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/keypairs"
	"github.com/ferry/ferry/db/accountdb"
)

type keypairView struct {
	Name        string                `json:"name"`
	PublicKey   string                `json:"public_key"`
	Fingerprint string                `json:"fingerprint"`
	Type        nova.Optional[string] `json:"type,omitzero"`
	UserID      string                `json:"user_id,omitempty"`
	PrivateKey  string                `json:"private_key,omitempty"`
	*keypairRecord
}

type keypairRecord struct {
	ID        int64   `json:"id"`
	CreatedAt string  `json:"created_at"`
	UpdatedAt *string `json:"updated_at"`
	DeletedAt *string `json:"deleted_at"`
	Deleted   bool    `json:"deleted"`
}

func viewKeypair(r *nova.Request, k *accountdb.Keypair) keypairView {
	return keypairView{
		Name: k.Name, PublicKey: k.PublicKey, Fingerprint: k.Fingerprint, Type: nova.When(r.Version >= 2, k.Type),
	}
}

// keypairOwner returns the user whose keypairs are meant. Only an administrator may name another user.
func keypairOwner(r *nova.Request, named string) (string, error) {
	if named == "" || named == r.Caller.UserID {
		return r.Caller.UserID, nil
	}
	return named, r.Require(rest.Admin)
}

func (a *api) listKeypairs(r *nova.Request) (rest.Reply, error) {
	owner, ownerErr := keypairOwner(r, r.Query.Get("user_id"))
	page, pageErr := r.PageFrom(35)
	if err := cmp.Or(ownerErr, pageErr); err != nil {
		return rest.Reply{}, err
	}
	found, err := keypairs.List(a.DB.Read(r.Context()), owner, page)
	return nova.ListReply("keypairs", rest.Map(found, func(k *accountdb.Keypair) map[string]keypairView {
		return map[string]keypairView{"keypair": viewKeypair(r, k)}
	}), nova.NextPage(r, page, found, func(k *accountdb.Keypair) string { return k.Name })), err
}

func (a *api) showKeypair(r *nova.Request) (rest.Reply, error) {
	owner, err := keypairOwner(r, r.Query.Get("user_id"))
	if err := cmp.Or(err, r.OnlyQuery("user_id")); err != nil {
		return rest.Reply{}, err
	}
	k, err := keypairs.Get(a.DB.Read(r.Context()), owner, r.Var("name"))
	view := viewKeypair(r, &k)
	view.UserID, view.keypairRecord = k.UserID, &keypairRecord{ID: k.ID, CreatedAt: rest.Microseconds(k.CreatedAt)}
	return rest.OK("keypair", view), err
}

func (a *api) createKeypair(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Keypair struct {
			Name      string `json:"name" is:"required"`
			PublicKey string `json:"public_key" is:"min=1"`
			Type      string `json:"type" from:"2" enum:"ssh x509"`
			UserID    string `json:"user_id" from:"10"`
		} `json:"keypair" is:"required"`
	}](r.Request)
	given := body.Keypair
	owner, ownerErr := keypairOwner(r, given.UserID)
	if err == nil && given.PublicKey == "" && r.Version >= 92 {
		err = rest.Invalid("public_key", "it is required from microversion 2.92 on, which generates no keypairs")
	} else if err == nil && given.PublicKey == "" {
		err = r.WaitAsHeavy()
	}
	if err := cmp.Or(err, ownerErr); err != nil {
		return rest.Reply{}, err
	}
	k := accountdb.Keypair{
		UserID: owner, Name: given.Name, PublicKey: given.PublicKey, Type: cmp.Or(given.Type, keypairs.SSH),
	}
	private, err := keypairs.Create(r.Context(), a.DB, r.Caller.ProjectID, &k)
	view := viewKeypair(r, &k)
	view.UserID, view.PrivateKey = owner, private
	if r.Version < 2 {
		return rest.OK("keypair", view), err
	}
	return rest.OK("keypair", view).WithStatus(http.StatusCreated), err
}

func (a *api) deleteKeypair(r *nova.Request) (rest.Reply, error) {
	owner, err := keypairOwner(r, r.Query.Get("user_id"))
	err = cmp.Or(err, r.OnlyQuery("user_id"))
	if err == nil {
		err = keypairs.Delete(r.Context(), a.DB, owner, r.Var("name"))
	}
	if r.Version < 2 {
		return rest.Empty(http.StatusAccepted), err
	}
	return rest.Empty(http.StatusNoContent), err
}
