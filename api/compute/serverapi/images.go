package serverapi

import (
	"encoding/json"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
)

func (a *api) saveImage(r *nova.Request, _ string, _ json.RawMessage) (rest.Reply, error) {
	return a.notSupported("images of servers")(r)
}
