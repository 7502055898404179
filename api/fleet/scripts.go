package fleet

import (
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/store"
)

func viewScript(s *fleetdb.Script) client.Script {
	return client.Script{
		Name:      s.Name,
		Version:   s.Version,
		SHA256:    s.Digest,
		Size:      s.Size,
		Author:    s.Author,
		CreatedAt: s.CreatedAt,
		Content:   s.Body,
	}
}

func addScript(s *store.Store, r *rest.Request) (rest.Reply, error) {
	upload, err := rest.Decode[client.ScriptUpload](r)
	if err != nil {
		return rest.Reply{}, err
	}
	script, err := s.AddScript(r.Context(), r.Caller, upload.Name, upload.Content)
	script.Body = nil
	return rest.OK("script", viewScript(&script)), err
}

func listScripts(s *store.Store, r *rest.Request) (rest.Reply, error) {
	scripts, err := s.Scripts(r.Context())
	return rest.OK("scripts", rest.Map(scripts, viewScript)), err
}

func showScript(s *store.Store, r *rest.Request) (rest.Reply, error) {
	script, err := s.Script(r.Context(), r.Var("name"))
	return rest.OK("script", viewScript(&script)), err
}

func deleteScript(s *store.Store, r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), s.DeleteScript(r.Context(), r.Caller, r.Var("name"))
}
