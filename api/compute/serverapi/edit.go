package serverapi

import (
	"net/http"
	"slices"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *api) updateServer(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Server struct {
			Name        nova.Optional[string]  `json:"name"`
			AccessIPv4  nova.Optional[string]  `json:"accessIPv4" is:"ipv4"`
			AccessIPv6  nova.Optional[string]  `json:"accessIPv6" is:"ipv6"`
			DiskConfig  nova.Optional[string]  `json:"OS-DCF:diskConfig" enum:"AUTO MANUAL"`
			Description nova.Optional[*string] `json:"description" from:"19"`
			Hostname    nova.Optional[string]  `json:"hostname" from:"90"`
		} `json:"server" is:"required"`
	}](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	s := body.Server
	err = nova.CallConductor(a.Base, r, wire.UpdateServer, wire.ServerUpdate{
		ServerRequest: serverRequest(r),
		Name:          s.Name.Pointer(),
		AccessIPv4:    s.AccessIPv4.Pointer(),
		AccessIPv6:    s.AccessIPv6.Pointer(),
		DiskConfig:    s.DiskConfig.Pointer(),
		Hostname:      s.Hostname.Pointer(),
		Describe:      s.Description.Present,
		Description:   s.Description.Value,
	})
	if err != nil {
		return rest.Reply{}, err
	}
	view, err := a.viewOneServer(r)
	if r.Version < 75 {
		view.extendedView, view.Addresses = nil, viewAddresses(view.ports, false)
	}
	return rest.OK("server", view), err
}

func (a *api) listMetadata(r *nova.Request) (rest.Reply, error) {
	server, err := a.server(r)
	return rest.OK("metadata", nova.Object(server.Metadata)), err
}

func (a *api) setMetadata(replace bool) nova.Handler {
	return func(r *nova.Request) (rest.Reply, error) {
		body, err := rest.Decode[struct {
			Metadata map[string]string `json:"metadata" is:"required"`
		}](r.Request)
		if err != nil {
			return rest.Reply{}, err
		}
		metadata, err := a.editMetadata(r, wire.MetadataEdit{Set: body.Metadata, Replace: replace})
		return rest.OK("metadata", nova.Object(metadata)), err
	}
}

func (a *api) editMetadata(r *nova.Request, edit wire.MetadataEdit) (map[string]string, error) {
	edit.ServerRequest = serverRequest(r)
	return rpc.Call(r.Context(), a.Node, wire.ConductorQueue, wire.EditMetadata, edit)
}

func (a *api) showMetadataItem(r *nova.Request) (rest.Reply, error) {
	server, err := a.server(r)
	value, has := server.Metadata[r.Var("key")]
	if err == nil && !has {
		err = fault.New(fault.NotFound, "Metadata item %s was not found.", r.Var("key"))
	}
	return rest.OK("meta", map[string]string{r.Var("key"): value}), err
}

func (a *api) setMetadataItem(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Meta map[string]string `json:"meta" is:"required"`
	}](r.Request)
	_, has := body.Meta[r.Var("key")]
	if err == nil && (!has || len(body.Meta) != 1) {
		err = rest.Invalid("meta", "it must hold the key that the path names, and no other")
	}
	if err == nil {
		_, err = a.editMetadata(r, wire.MetadataEdit{Set: body.Meta})
	}
	return rest.OK("meta", body.Meta), err
}

func (a *api) deleteMetadataItem(r *nova.Request) (rest.Reply, error) {
	_, err := a.editMetadata(r, wire.MetadataEdit{Delete: r.Var("key")})
	return rest.Empty(http.StatusNoContent), err
}

func (a *api) editTags(r *nova.Request, edit wire.TagEdit) (wire.TagEditResult, error) {
	edit.ServerRequest = serverRequest(r)
	return rpc.Call(r.Context(), a.Node, wire.ConductorQueue, wire.EditTags, edit)
}

func (a *api) listTags(r *nova.Request) (rest.Reply, error) {
	server, err := a.server(r)
	return rest.OK("tags", nova.List(server.Tags)), err
}

func (a *api) replaceTags(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Tags []string `json:"tags" is:"required"`
	}](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	edited, err := a.editTags(r, wire.TagEdit{Add: body.Tags, Replace: true})
	return rest.OK("tags", nova.List(edited.Tags)), err
}

// deleteTags deletes the tag that the path names, or all tags if it names none.
func (a *api) deleteTags(r *nova.Request) (rest.Reply, error) {
	_, err := a.editTags(r, wire.TagEdit{Delete: r.Var("tag"), Replace: r.Var("tag") == ""})
	return rest.Empty(http.StatusNoContent), err
}

func (a *api) checkTag(r *nova.Request) (rest.Reply, error) {
	server, err := a.server(r)
	if err == nil && !slices.Contains(server.Tags, r.Var("tag")) {
		err = fault.New(fault.NotFound, "Server %s has no tag '%s'.", server.ID, r.Var("tag"))
	}
	return rest.Empty(http.StatusNoContent), err
}

func (a *api) addTag(r *nova.Request) (rest.Reply, error) {
	edited, err := a.editTags(r, wire.TagEdit{Add: []string{r.Var("tag")}})
	if err != nil || !edited.Grew {
		return rest.Empty(http.StatusNoContent), err
	}
	r.Writer.Header().Set("Location", r.Origin+r.URL.EscapedPath())
	return rest.Empty(http.StatusCreated), nil
}
