package dashboard

import (
	"cmp"
	"context"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud/execution"
)

type keysPage struct {
	listing[client.MinionKey]
	State string
}

func showKeys(v *pageRequest) (any, error) {
	v.Title = "Keys"
	state := cmp.Or(v.Field("state"), string(execution.KeyPending))
	keys, err := v.api.MinionKeysIn(v.Context(), state)
	shown, pageErr := slicePage(v, "from", pageSize, keys)
	return keysPage{shown, state}, cmp.Or(err, pageErr)
}

var keyActions = map[string]action{
	"accept": onKey((*client.Client).AcceptKeys),
	"reject": onKey((*client.Client).RejectKeys),
	"delete": onKey((*client.Client).DeleteKeys),
}

func onKey(decide func(*client.Client, context.Context, ...client.KeyRef) error) action {
	return func(v *pageRequest) (string, error) {
		return "", decide(v.api, v.Context(), client.KeyRef{Name: v.Field("name"), Fingerprint: v.Field("fingerprint")})
	}
}
