package ferry

import (
	_ "embed" // for the description

	"github.com/ferry/ferry/api/rest"
)

//go:embed openapi.yaml
var openAPI []byte

func describe(r *rest.Request) (rest.Reply, error) {
	r.Writer.Header().Set("Content-Type", "application/yaml")
	_, _ = r.Writer.Write(openAPI) // fails only if the client has gone
	return rest.Reply{}, nil
}
