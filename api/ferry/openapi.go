package ferry

import (
	_ "embed" // for the description
	"io"

	"github.com/ferry/ferry/api/rest"
)

// for the description

//go:generate env WRITE_DOCS=1 go test -run TestTheSchemas .

var (
	// openAPIPaths is written by hand. openAPISchemas is generated, and continues its components.
	//go:embed openapi.yaml
	openAPIPaths string
	//go:embed openapi_schemas.yaml
	openAPISchemas string
)

func describe(r *rest.Request) (rest.Reply, error) {
	r.Writer.Header().Set("Content-Type", "application/yaml")
	_, _ = io.WriteString(r.Writer, openAPIPaths+openAPISchemas) // This fails only if the client has gone.
	return rest.Reply{}, nil
}
