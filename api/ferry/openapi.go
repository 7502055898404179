package ferry

import (
	_ "embed" // for the OpenAPI files
	"io"

	"github.com/ferry/ferry/api/rest"
)

//go:generate env WRITE_DOCS=1 go test -run TestTheSchemas .

var (
	// openAPIPaths is edited directly. openAPISchemas is generated, and continues the components section with
	// which openAPIPaths ends.
	//go:embed openapi.yaml
	openAPIPaths string
	//go:embed openapi_schemas.yaml
	openAPISchemas string
)

func serveOpenAPI(r *rest.Request) (rest.Reply, error) {
	r.Writer.Header().Set("Content-Type", "application/yaml")
	_, _ = io.WriteString(r.Writer, openAPIPaths+openAPISchemas) // This fails only if the client has gone.
	return rest.Reply{}, nil
}
